"""The committed chapters, and the tool that writes them."""

from pathlib import Path

import nbformat
import pytest

from book.tooling import BookError, notebooks, repository, rules

ROOT = Path(__file__).parents[2]
FIGURE_AND_SOLUTION = """x=1

# %% caption="A line." alt="It rises."
y = 2

# %% tags=["solution"]
y = 2"""


@pytest.mark.parametrize("path", notebooks.chapter_paths(ROOT), ids=lambda path: path.stem)
def test_a_committed_chapter_is_clean_and_agrees_with_the_url_setting(path):
    assert rules.chapter_problems(path, ROOT, repository.configured_url(ROOT)) == []


def test_sync_writes_a_formatted_chapter_with_figures_and_folds(book):
    path = book.chapter(FIGURE_AND_SOLUTION)
    chapter = notebooks.read(path)
    nbformat.validate(chapter)
    install, _, _, plain, figure, solution = chapter.cells
    assert "remove-cell" in install.metadata.tags
    assert plain.source == "x = 1"
    assert figure.metadata.mystnb == {
        "figure": {"caption": "A line."},
        "image": {"alt": "It rises."},
    }
    assert "hide-cell" in solution.metadata.tags
    assert figure.id != solution.id
    assert rules.chapter_problems(path, book.root, "") == []


def test_a_chapter_survives_the_trip_through_text(book):
    header = "# ---\n# jupyter:\n#   fluqlite:\n#     extras: [lime]\n# ---\n\n"
    path = book.chapter(FIGURE_AND_SOLUTION, header=header)
    before = path.read_bytes()
    assert '"li-me": "Li_me>=0.2"' in notebooks.read(path).cells[0].source
    assert notebooks.sync(notebooks.draft(path), book.root, "").read_bytes() == before
    with pytest.raises(BookError, match="unsaved work"):
        notebooks.draft(path)


def test_sync_removes_outputs_and_keeps_ids(book):
    path = book.chapter("print(1)")
    before, chapter = path.read_bytes(), notebooks.read(path)
    chapter.cells[-1].outputs = [nbformat.v4.new_output("stream", text="1\n")]
    notebooks.write(chapter, path)
    assert "outputs" in rules.chapter_problems(path, book.root, "")[0]
    assert notebooks.sync(path, book.root, "").read_bytes() == before


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("open('../data/heart.csv')", "uses the repository"),
        ("1\n\n# %% [markdown]\n# See {cite}`someone`.", "uses MyST"),
        ('1\n\n# %% caption="No alt."\n2', "caption and alt"),
        ('1\n\n# %% tags=["parameters"]\nmore = 2', "exactly one"),
    ],
)
def test_what_would_break_in_colab_or_the_book_is_reported(book, code, message):
    [problem] = rules.chapter_problems(book.chapter(code), book.root, "")
    assert message in problem
