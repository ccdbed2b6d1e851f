# Publishes the site on GitHub Pages, once Pages is set to build from GitHub Actions.
# Unverified: it has never run on GitHub. Its one step of ours, `make site`, is part of CI.
name: site

on:
  push:
    branches: [main]

permissions:
  contents: read
  pages: write
  id-token: write

concurrency:
  group: pages

jobs:
  publish:
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: runs/site/html
      - id: deploy
        uses: actions/deploy-pages@v5
