"""Sphinx's settings for the site. tools/build_site.py gathers the pages."""

import os

project = html_title = "dglib"
author = "The dglib contributors"
copyright = "The dglib contributors"
extensions = ["myst_nb"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks are committed with their figures
nb_code_prompt_show = "Show the result"
nb_code_prompt_hide = "Hide the result"

html_theme = "sphinx_book_theme"
templates_path = ["templates"]
html_static_path = ["static"]
html_css_files = ["site.css"]
html_theme_options = {
    "article_header_end": ["binder", "article-header-buttons"],
    "navbar_persistent": [],  # the sidebar has the search already
}
# As "owner/name". GitHub's workflows set it.
html_context = {"binder_repository": os.environ.get("GITHUB_REPOSITORY"), "default_mode": "auto"}
