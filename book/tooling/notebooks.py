"""Chapters in their committed form, and the text drafts from which authors write them."""

import copy
import hashlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jupytext
import nbformat
from jupytext.myst import matches_mystnb
from nbformat import NotebookNode

from book.tooling import BookError
from book.tooling.install_cell import install_source

KERNELSPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}
CHAPTER_NAME = re.compile(r"\d\d_[a-z0-9_]+")

# What an author may put on a cell. All other metadata is derived from these, or dropped.
_AUTHORED = ("tags", "caption", "alt", "label")
_FOLDED = {
    "cellView": "form",  # Colab
    "jupyter": {"source_hidden": True},  # JupyterLab
    "mystnb": {"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"},
}


def chapter_paths(root: Path) -> list[Path]:
    """Every chapter, in reading order."""
    paths = sorted((root / "notebooks").glob("*.ipynb"))
    return [path for path in paths if CHAPTER_NAME.fullmatch(path.stem)]


def page_name(path: Path, root: Path) -> str:
    """Sphinx's name for a page: its path from the root, without a suffix."""
    return path.relative_to(root).with_suffix("").as_posix()


def is_executable(path: Path) -> bool:
    """Whether a file is a notebook, or Markdown with a notebook's front matter."""
    if path.suffix == ".md":
        return matches_mystnb(path.read_text(encoding="utf-8"), ext=".md")
    return path.suffix == ".ipynb"


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def read(path: Path) -> NotebookNode:
    """Read a notebook, a percent-format draft or a MyST text notebook."""
    if path.suffix == ".ipynb":
        return nbformat.read(path, as_version=4)
    return jupytext.read(path, fmt="py:percent" if path.suffix == ".py" else "md:myst")


def write(notebook: NotebookNode, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")


def clean(notebook: NotebookNode) -> NotebookNode:
    """A copy with only the author's cells: no outputs, stable ids, figures and folds marked up."""
    cells, seen = [], Counter[str]()
    for cell in notebook.cells:
        if not cell.source.strip() or {"install", "injected-parameters"} & set(tags(cell)):
            continue
        digest = hashlib.sha256(cell.source.encode()).hexdigest()[:10]
        seen[digest] += 1
        fresh = getattr(nbformat.v4, f"new_{cell.cell_type}_cell")(cell.source)
        fresh.id = digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"
        fresh.metadata = nbformat.from_dict(_cell_metadata(cell))
        if "attachments" in cell:
            fresh.attachments = cell.attachments
        cells.append(fresh)
    metadata = {"kernelspec": KERNELSPEC, "language_info": {"name": "python"}}
    if "fluqlite" in notebook.metadata:
        metadata["fluqlite"] = notebook.metadata["fluqlite"]
    return nbformat.v4.new_notebook(cells=cells, metadata=nbformat.from_dict(metadata))


def as_chapter(notebook: NotebookNode, root: Path, url: str) -> NotebookNode:
    """The committed form of a chapter: clean, and opening with the install cell for `url`."""
    chapter = clean(notebook)
    add_install_cell(chapter, root, url)
    return chapter


def add_install_cell(chapter: NotebookNode, root: Path, url: str) -> None:
    extras = chapter.metadata.get("fluqlite", {}).get("extras", [])
    install = nbformat.v4.new_code_cell(install_source(root, url, extras), id="install")
    install.metadata.update(tags=["install", "remove-cell"], cellView="form")
    chapter.cells.insert(0, install)


def sync(path: Path, root: Path, url: str) -> Path:
    """Write `notebooks/NN_topic.ipynb` from a draft, or tidy that notebook in place."""
    if not CHAPTER_NAME.fullmatch(path.stem) or path.suffix not in {".py", ".ipynb"}:
        raise BookError(f"{path.name}: name a chapter like 07_short_topic.py or .ipynb.")
    target = root / "notebooks" / f"{path.stem}.ipynb"
    write(as_chapter(_formatted(clean(read(path)), target), root, url), target)
    return target


def draft(path: Path) -> Path:
    """Write a chapter as percent-format text beside it, for `sync` to read back."""
    target = path.with_suffix(".py")
    if target.exists():
        raise BookError(f"{target.name} exists and may hold unsaved work. Delete it first.")
    notebook = clean(read(path))
    notebook.metadata["jupytext"] = {
        "cell_metadata_filter": ",".join([*_AUTHORED, "-all"]),
        "notebook_metadata_filter": "fluqlite,-all",
    }
    jupytext.write(notebook, target, fmt="py:percent")
    return target


def _formatted(notebook: NotebookNode, path: Path) -> NotebookNode:
    """Sort imports and format as `make lint` expects, before ids are derived from the text."""
    text = nbformat.writes(notebook)
    for task in (["check", "--select", "I", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *task, "--quiet", "--stdin-filename", str(path)]
        result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        if result.returncode:
            raise BookError(f"{path.name} could not be formatted:\n{result.stderr}")
        text = result.stdout
    return nbformat.reads(text, as_version=4)


def _cell_metadata(cell: NotebookNode) -> dict:
    metadata = {
        key: copy.deepcopy(cell.metadata[key]) for key in _AUTHORED if cell.metadata.get(key)
    }
    if "solution" in tags(cell):
        metadata["tags"] = sorted({*tags(cell), "hide-cell"})
        metadata.update(copy.deepcopy(_FOLDED))
    if "caption" in metadata:
        figure = {"caption": metadata["caption"]}
        if "label" in metadata:
            figure["name"] = metadata["label"]
        metadata.setdefault("mystnb", {})["figure"] = figure
    if "alt" in metadata:
        metadata.setdefault("mystnb", {})["image"] = {"alt": metadata["alt"]}
    return metadata
