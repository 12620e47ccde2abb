"""What a chapter must look like when committed, and what any page may show once executed."""

import ast
import re
from pathlib import Path

from nbformat import NotebookNode

from book.tooling import notebooks

PARAMETERS = {"seed", "dataset", "scale"}
_MYST = re.compile(r"\{[a-z:]+\}`|^\s*(```|:::)+\{", re.MULTILINE)
_REPOSITORY_PATH = re.compile(r"""["'](\.\./|book/|notebooks/)|sys\.path\b|(from|import) book\b""")


def parameter_names(notebook: NotebookNode) -> set[str]:
    """The names assigned in the cell tagged `parameters`."""
    source = "\n".join(c.source for c in notebook.cells if "parameters" in notebooks.tags(c))
    names = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def chapter_problems(path: Path, root: Path, url: str) -> list[str]:
    """Why this chapter is not fit to commit, or to open in Colab."""
    notebook = notebooks.read(path)
    problems = []
    if notebook != notebooks.as_chapter(notebook, root, url):
        problems.append("it has outputs or is out of date: run `python -m book sync`")
    if sum("parameters" in notebooks.tags(cell) for cell in notebook.cells) != 1:
        problems.append("it needs exactly one cell tagged `parameters`")
    elif missing := PARAMETERS - parameter_names(notebook):
        problems.append(f"its parameters cell does not set {', '.join(sorted(missing))}")
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and _MYST.search(cell.source):
            problems.append(f"{_describe(cell)} uses MyST, which Colab shows as raw text")
        if cell.cell_type == "code" and _REPOSITORY_PATH.search(cell.source):
            problems.append(f"{_describe(cell)} uses the repository, which Colab does not have")
        if ("caption" in cell.metadata) != ("alt" in cell.metadata):
            problems.append(f"{_describe(cell)} needs both a caption and alt text")
    return problems


def output_problems(executed: NotebookNode) -> list[str]:
    """Why these outputs are not fit to publish."""
    problems = []
    for cell in executed.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                problems.append(f"{_describe(cell)} wrote to stderr:\n{output.text}")
        kinds = [kind for output in cell.get("outputs", []) for kind in output.get("data", {})]
        has_picture = any(kind.startswith("image/") for kind in kinds)
        if has_picture and not {"caption", "alt"} <= cell.metadata.keys():
            problems.append(f"{_describe(cell)} shows a picture without a caption and alt text")
        if "alt" in cell.metadata and not has_picture:
            problems.append(f"{_describe(cell)} has a caption but shows no picture")
    return problems


def _describe(cell: NotebookNode) -> str:
    return f"the cell starting {cell.source.splitlines()[0][:60]!r}"
