"""From executed pages to HTML, with Jupyter Book."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import yaml
from nbformat import NotebookNode

from book.tooling import BookError, notebooks
from book.tooling.contents import Contents
from book.tooling.launch import Launch


def stage(
    root: Path,
    folder: Path,
    contents: Contents,
    executed: Mapping[str, NotebookNode],
    launch: Launch,
) -> None:
    """Lay the book out in `folder` under the repository's own paths, which launch links reuse."""
    shutil.rmtree(folder, ignore_errors=True)
    code = shutil.ignore_patterns("*.py", "tooling", "__pycache__", ".ipynb_checkpoints")
    shutil.copytree(root / "book", folder / "book", ignore=code)
    for page, notebook in executed.items():
        (folder / f"{page}.md").unlink(missing_ok=True)
        notebooks.write(notebook, folder / f"{page}.ipynb")
    for path in [folder / "book/intro.md", *folder.glob("book/parts/*.md")]:
        page = notebooks.page_name(path, folder)
        path.write_text(contents.fill(path.read_text(encoding="utf-8"), page), encoding="utf-8")
    config = yaml.safe_load((root / "_config.yml").read_text(encoding="utf-8"))
    launch.configure(config)
    for name, content in [("_config.yml", config), ("_toc.yml", contents.toc())]:
        (folder / name).write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")


def render(staged: Path, output: Path) -> Path:
    """Write `output/_build/html` afresh: Sphinx warns only about pages that it reads again."""
    for name in ("html", ".doctrees", "jupyter_execute"):
        shutil.rmtree(output / "_build" / name, ignore_errors=True)
    program = Path(sysconfig.get_path("scripts"), "jupyter-book")
    options = ["--warningiserror", "--keep-going", "--nitpick", "--quiet"]
    result = subprocess.run(
        [str(program), "build", str(staged), "--path-output", str(output), *options],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    if result.returncode:
        details = result.stderr.replace(f"{staged}{os.sep}", "")
        raise BookError(f"Jupyter Book failed. Warnings count as errors.\n{details}")
    return output / "_build/html"
