# conda env create -f environment.yml, from the checkout. pip adds the project and the rest.
name: dglib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch>=2.11
  - torchvision>=0.26
  - pip
  - pip:
      - --editable .
