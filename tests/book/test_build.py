"""Executing pages: what fails the build, and what is run again."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from book.tooling import BookError, notebooks
from book.tooling.build import budget_report, parse_parameters
from book.tooling.cache import Cache
from book.tooling.rules import output_problems

FIRST = "notebooks/01_first"
NEW_EACH_RUN = "import uuid\nprint(uuid.uuid4(), seed)"


def printed(pages, page=FIRST):
    return "".join(output.text for cell in pages[page].cells for output in cell.get("outputs", []))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise ValueError('no such ward')", "no such ward"),
        ("import warnings\nwarnings.warn('old call')", "stderr.*old call"),
        ("display({'image/svg+xml': '<svg/>'}, raw=True)", "without a caption"),
    ],
)
def test_a_bad_cell_fails_the_build_and_is_not_cached(book, code, message):
    book.chapter(code)
    with pytest.raises(BookError, match=f"(?s)01_first.*{message}"):
        book.build().run()
    assert not list(book.root.glob("_build/**/*.ipynb"))


def test_a_cell_that_times_out_fails_the_build(book):
    book.chapter("import time\ntime.sleep(60)")
    with pytest.raises(BookError, match="timed out"):
        book.build(timeout=1).run()


def test_wrong_names_are_refused_before_anything_runs(book):
    book.chapter("raise ValueError")
    with pytest.raises(BookError, match=r"no parameter sead\. It has: dataset, scale, seed"):
        book.build(parameters={"sead": 1}).run()
    with pytest.raises(BookError, match=r"No page is called '07'.*01_first"):
        book.build(only="07").run()


def test_a_chapter_is_run_again_only_after_a_change(book):
    book.chapter(NEW_EACH_RUN)
    first = printed(book.build().execute_pages())
    assert printed(book.build(parameters={"seed": 7}).execute_pages()).endswith(" 7\n")
    assert printed(book.build().execute_pages()) == first
    book.write("fluqlite/__init__.py", "changed = True")
    assert printed(book.build().execute_pages()) != first


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        ("fluqlite/studies/results/table.csv", False),
        ("data/heart/new.data", False),
        ("blood.npz", False),
        ("STRICT", False),
        ("FLUQLITE_BLOOD", False),
        ("source", False),
        ("fluqlite/__pycache__/module.pyc", True),
        ("book/intro.md", True),
    ],
)
def test_the_cache_key_holds_what_can_change_an_output(book, monkeypatch, change, is_kept):
    def cache():
        return Cache(book.root / "cache", book.root, [book.data, book.root / "blood.npz"])

    source = notebooks.read(book.chapter("1"))
    cache().put(FIRST, source, {}, source)
    assert cache().get(FIRST, source, {}) == source
    if change == "source":
        source.cells[-1].source = "2"
    elif change.isupper():
        monkeypatch.setenv(change, "changed")
    else:
        book.write(change, "changed")
    assert (cache().get(FIRST, source, {}) is not None) == is_kept


def test_one_chapter_runs_alone_in_an_empty_folder_and_is_measured(book):
    code = "import os, time\nheld = b'x' * 300_000_000\ntime.sleep(0.5)\nprint(os.listdir())"
    book.chapter(code)
    book.chapter("raise ValueError", name="02_second")
    pages = book.build(only="01").execute_pages()
    assert printed(pages) == "[]\n"
    assert pages[FIRST].metadata.cost["bytes"] > 300e6
    assert pages[FIRST].metadata.cost["seconds"] > 0.5
    assert "not executed" in pages["notebooks/02_second"].cells[1].source


def test_no_machine_path_is_published(book):
    paths = f"{(book.data / 'a.csv').as_posix()!r}, os.getcwd(), sys.prefix"
    book.chapter(f"import os, sys\nprint({paths})")
    pages = book.build().execute_pages()
    assert printed(pages) == "FLUQLITE_DATA/a.csv . PYTHON\n"
    assert "papermill" not in nbformat.writes(pages[FIRST])


def test_the_report_flags_only_the_budgets_exceeded():
    def page(seconds, gigabytes):
        cost = {"seconds": seconds, "bytes": gigabytes * 1e9}
        return nbformat.from_dict({"metadata": {"cost": cost}})

    pages = {"notebooks/a": page(20, 1), "notebooks/b": page(80, 2), "book/c": page(999, 9)}
    assert budget_report(pages) == (
        "Chapters: mean time 50 s (OVER the budget 45 s), longest 80 s (budget 90 s), "
        "peak memory 2 GB (OVER the budget 1.5 GB)"
    )


def test_parameters_are_literals_or_text():
    parsed = parse_parameters(["seed=3", "scale=1e-1", "dataset=breast-cancer"])
    assert parsed == {"seed": 3, "scale": 0.1, "dataset": "breast-cancer"}
    with pytest.raises(BookError, match="NAME=VALUE"):
        parse_parameters(["seed"])


def test_a_caption_without_a_picture_is_a_problem():
    cell = new_code_cell("draw()", metadata={"caption": "A plot.", "alt": "A line."})
    (problem,) = output_problems(new_notebook(cells=[cell]))
    assert "shows no picture" in problem
