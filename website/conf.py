"""Sphinx's settings for the site. tools/build_site.py gathers the pages."""

import os
import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project = html_title = "dglib"
author = "The dglib contributors"
copyright = "The dglib contributors"
extensions = ["myst_nb"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # tools/site_notebooks.py has run them
nb_render_markdown_format = "myst"  # the default has no tables
html_math_renderer = "mathml"  # which a browser sets by itself, with no script and no other host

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


def write_formula(writer: HTML5Translator, formula: nodes.Element) -> None:
    tag, display = ("span", "inline") if isinstance(formula, nodes.math) else ("div", "block")
    tex = formula.astext().replace("{aligned}", "{split}")  # the converter knows only the second
    mathml = convert(tex, display=display)
    mathml = re.sub(
        r"<mo[^>]*>(?=&#x0007C;)", '<mo stretchy="false" lspace="0" rspace="0">', mathml
    )
    writer.body.append(f'<{tag} class="math">{mathml}</{tag}>')
    raise nodes.SkipNode


def add_figure_scripts(app: Sphinx, page: str, *_: object) -> None:
    if page.startswith("notebooks/"):
        app.add_js_file("plotly.min.js", loading_method="defer")
        app.add_js_file("figures.js", loading_method="defer")


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
    app.connect("html-page-context", add_figure_scripts)
