"""Commands for the book's authors."""

from pathlib import Path
from typing import Annotated

import typer

from book.tooling import BookError, notebooks, repository

ROOT = Path(__file__).resolve().parents[1]
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.command()
def sync(files: Annotated[list[Path] | None, typer.Argument(exists=True)] = None) -> None:
    """Turn drafts into chapters. With no file, tidy every chapter in place."""
    for path in files or notebooks.chapter_paths(ROOT):
        print(notebooks.sync(path, ROOT, repository.configured_url(ROOT)).relative_to(ROOT))


@app.command()
def draft(chapter: Annotated[Path, typer.Argument(exists=True)]) -> None:
    """Write a chapter as a text file, to edit and then sync."""
    print(notebooks.draft(chapter))


if __name__ == "__main__":
    try:
        app(prog_name="python -m book")
    except BookError as error:
        raise SystemExit(f"Error: {error}") from None
