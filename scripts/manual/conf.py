"""Sphinx's settings. scripts/docs runs it in a copy of the clone, with the generated pages in `reference`."""

import builtins
from typing import Any

project = html_title = "planish"
extensions = ["myst_parser", "autoapi.extension", "breathe"]
root_doc = "README"
include_patterns = ["*.md", "docs/**", "bench/*.md", "examples/*/*.md", "reference/**"]
myst_heading_anchors = 4
smartquotes = False

html_theme = "furo"
html_copy_source = html_show_copyright = False
maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

# Python is read and not imported, so that the site needs neither PyTorch nor the extension module.
autoapi_dirs = ["python/planish"]
autoapi_file_patterns = ["*.pyi", "*.py"]
autoapi_ignore = ["*/_convert/*"]
suppress_warnings = ["autoapi.python_import_resolution"]  # of that folder, and of constants that a tuple assigns
autoapi_root = "reference/python"
autoapi_add_toctree_entry = False
autoapi_options = ["members", "undoc-members", "imported-members", "inherited-members"]
default_role = "code"
python_use_unqualified_type_names = True

breathe_projects = {"planish": "../../../xml"}
breathe_default_project = "planish"


def keep_builtins_apart(_app: Any, doctree: Any) -> None:
    """Sphinx would link the types `int` and `bytes` to any field of that name."""
    for node in doctree.findall(lambda node: node.tagname == "pending_xref"):
        if node["refdomain"] == "py" and hasattr(builtins, node["reftarget"]):
            node.attributes.pop("refspecific", None)


def setup(app: Any) -> None:
    app.connect("doctree-read", keep_builtins_apart)
