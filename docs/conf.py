"""Sphinx's settings for the manual."""

import fastfa

project, release = "fastfa", fastfa.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", "fastfa"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "inherited-members": "BaseException,tuple"}
autodoc_member_order, autodoc_typehints = "bysource", "none"
autodoc_preserve_defaults = True
napoleon_google_docstring = napoleon_use_rtype = False
napoleon_use_ivar = True
