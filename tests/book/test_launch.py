"""The project's URL, the install cell and the choice of launch buttons."""

import importlib.metadata
import subprocess
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from book.tooling import BookError, notebooks, repository, rules
from book.tooling.install_cell import install_source
from book.tooling.launch import Launch

URL = "https://github.com/owner/project"


@pytest.mark.parametrize(
    "remote",
    [
        f"{URL}.git",
        f"{URL}/",
        "https://user:secret@github.com/owner/project.git?token=secret",
        "git@github.com:owner/project.git",
        "ssh://git@github.com:22/owner/project.git",
    ],
)
def test_a_remote_loses_its_credentials(remote, tmp_path):
    assert repository.public_url(remote, tmp_path) == URL


def test_link_fills_the_setting_and_the_chapters_from_the_remote(book):
    path = book.chapter("1")
    with pytest.raises(BookError, match="no git remote"):
        repository.link(book.root)
    assert Launch.of(book.root) == Launch("", binder=False, colab=False)

    book.add_remote("git@github.com:owner/project.git")
    assert Launch.of(book.root) == Launch(URL, binder=True, colab=False)
    assert rules.chapter_problems(path, book.root, URL)

    repository.link(book.root)
    assert Launch.of(book.root) == Launch(URL, binder=True, colab=True)
    assert f"git+{URL}" in notebooks.read(path).cells[0].source
    assert rules.chapter_problems(path, book.root, URL) == []


def test_a_local_remote_is_used_only_when_asked_for_and_gets_no_buttons(book):
    book.add_remote(str(book.root))
    assert Launch.of(book.root).url == ""
    repository.link(book.root)
    assert Launch.of(book.root) == Launch(book.root.resolve().as_uri(), binder=False, colab=False)


@pytest.fixture
def run_cell(book, monkeypatch):
    """Run the install cell among pretend packages, and return what it asks pip for."""

    def run(url, installed, status=0):
        packages = [SimpleNamespace(name=name, version="2.5+cu1") for name in installed]
        pip = Mock(return_value=SimpleNamespace(returncode=status, stderr="no route"))
        with monkeypatch.context() as patch:
            patch.setattr(importlib.metadata, "distributions", lambda: packages)
            patch.setattr(subprocess, "run", pip)
            exec(install_source(book.root, url, ["lime"]), {})
        return pip.call_args and pip.call_args.args[0][5:]

    return run


def test_the_install_cell_adds_only_what_is_missing_and_holds_torch_and_numpy(run_cell):
    assert run_cell(URL, ["fluqlite", "Li_me"]) is None
    assert run_cell("", ["fluqlite"]) == ["Li_me>=0.2"]
    assert run_cell(URL, ["numpy", "torch", "li-me"]) == [
        f"git+{URL}",
        "numpy==2.5+cu1",
        "torch==2.5+cu1",
    ]


def test_the_install_cell_says_why_it_cannot_install(run_cell):
    with pytest.raises(ModuleNotFoundError, match=r"pip install \."):
        run_cell("", ["torch"])
    with pytest.raises(RuntimeError, match="no route"):
        run_cell(URL, [], status=1)
