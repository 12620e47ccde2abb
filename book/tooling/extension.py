"""A Sphinx extension for the reference pages."""

import re
from pathlib import Path

from sphinx.application import Sphinx


def follow_executed_pages(app: Sphinx, page: str, source: list[str]) -> None:
    """Let a link to `topic.md` work when that page has become `topic.ipynb`."""
    folder = Path(app.srcdir, page).parent

    def retarget(link: re.Match) -> str:
        return f"]({link[1]}.ipynb" if (folder / f"{link[1]}.ipynb").exists() else link[0]

    source[0] = re.sub(r"\]\(([\w./-]+)\.md(?=[#)])", retarget, source[0])


def launch_chapters_only(app: Sphinx, page: str, _: str, context: dict, tree: object) -> None:
    """Other pages have no notebook in the repository for a button to open."""
    if not page.startswith("notebooks/"):
        buttons = context["header_buttons"]
        buttons[:] = [button for button in buttons if button.get("label") != "launch-buttons"]


def add_about(app: Sphinx, what: str, _: str, cls: object, options: object, lines: list) -> None:
    """End a method's entry with its source and what it sends, as the methods table has them."""
    about = vars(cls).get("about") if what == "class" else None
    if about:
        fields = {"Source": about.paper, "Sends": about.sends, "Departures": about.departures}
        lines += ["", *(f":{name}: {text}" for name, text in fields.items() if text), ""]


def setup(app: Sphinx) -> dict:
    app.connect("autodoc-process-docstring", add_about, priority=900)
    app.connect("source-read", follow_executed_pages)
    app.connect("html-page-context", launch_chapters_only, priority=900)
    return {"parallel_read_safe": True}
