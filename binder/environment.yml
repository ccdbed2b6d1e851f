# Binder has 2 GB, which PyPI's CUDA build of torch does not fit. postBuild adds the rest.
name: dglib-binder
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch-cpu>=2.11
  - torchvision>=0.26
  - pip
