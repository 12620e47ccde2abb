"""A tiny book, rendered for real."""

import shutil

import pytest
from bs4 import BeautifulSoup

from book.tooling import BookError, browser, repository
from book.tooling.contents import Contents
from book.tooling.launch import Launch

pytestmark = pytest.mark.xdist_group("rendering")

URL = "https://github.com/owner/project"
CHAPTER = """print("ran", seed)

# %% [markdown]
# See [the example](../book/reference/example.md).

# %% caption="A blank." alt="Nothing at all."
svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
display({"image/svg+xml": svg}, raw=True)

# %% tags=["solution"]
print("wide " * 99)"""
EXAMPLE = """---
jupytext:
  text_representation: {extension: .md, format_name: myst}
kernelspec: {name: python3, display_name: Python 3, language: python}
---

# Example

As in {cite:t}`lu2023federated`, $\\nosuchmacro$.

```{code-cell} ipython3
print(6 * 7)
```
"""


@pytest.fixture(scope="module")
def html(shared_book):
    repository.link(shared_book.root, URL)
    shared_book.chapter(CHAPTER)
    shared_book.write("book/reference/example.md", EXAMPLE)
    return shared_book.build().run()


def select(html, page, selector):
    text = (html / f"{page}.html").read_text(encoding="utf-8")
    return BeautifulSoup(text, "html.parser").select(selector)


def test_a_chapter_shows_outputs_figures_and_folds_but_no_install_cell(html):
    [article] = select(html, "notebooks/01_first", "article")
    assert "ran 0" in article.text
    assert "subprocess" not in article.text
    assert "A blank." in article.figcaption.text
    assert article.figure.img["alt"] == "Nothing at all."
    assert "Show solution" in article.details.summary.text
    assert article.select_one("a[href='../book/reference/example.html']")


def test_a_reference_page_is_executed(html):
    [output] = select(html, "book/reference/example", ".cell_output")
    assert output.text.strip() == "42"


def test_only_chapters_have_launch_links(html):
    buttons = ".dropdown-launch-buttons a"
    assert [a["href"] for a in select(html, "notebooks/01_first", buttons)] == [
        "https://mybinder.org/v2/gh/owner/project/main?urlpath=lab/tree/notebooks/01_first.ipynb",
        "https://colab.research.google.com/github/owner/project/blob/main/notebooks/01_first.ipynb",
    ]
    assert select(html, "book/reference/example", buttons) == []
    with pytest.raises(BookError, match="should have 0 launch links"):
        Launch("", binder=False, colab=False).check(html, ["notebooks/01_first"])


def test_a_branch_leads_to_its_part_or_else_to_its_description(html):
    first, *others = [a["href"] for a in select(html, "book/intro", ".taxonomy-branch a")]
    assert first == "parts/foundations.html"
    assert len(others) == 8
    assert all(select(html, "book/intro", anchor) for anchor in others)


@pytest.mark.skipif(browser.find_chromium() is None, reason="needs Chromium")
def test_the_browser_finds_only_the_fault_that_was_planted(html, tmp_path):
    problems = browser.inspect(html, tmp_path)
    assert len(problems) == 2
    assert all("example" in problem and "bad maths" in problem for problem in problems)


def test_a_warning_fails_the_build(book):
    book.write("book/reference/broken.md", "# Broken\n\n{cite}`nobody`\n")
    with pytest.raises(BookError, match=r"broken\.md.*nobody"):
        book.build().run()


def test_the_contents_follow_the_files(book):
    book.chapter("1", name="31_sets")
    for name in ("zebra", "data", "aardvark", "data/heart"):
        book.write(f"book/reference/{name}.md", "# Title\n")
    conformal, reference = Contents(book.root).toc()["parts"]
    assert conformal["caption"] == "Conformal prediction"
    assert conformal["chapters"][-1] == {"file": "notebooks/31_sets"}
    names = [entry["file"].rpartition("/")[2] for entry in reference["chapters"]]
    assert names == ["data", "aardvark", "zebra", "building", "bibliography"]
    assert reference["chapters"][0]["sections"] == [{"file": "book/reference/data/heart"}]

    shutil.copy(book.root / "notebooks/31_sets.ipynb", book.root / "notebooks/95_lost.ipynb")
    with pytest.raises(BookError, match=r"95_lost\.ipynb belongs to no part"):
        Contents(book.root)
