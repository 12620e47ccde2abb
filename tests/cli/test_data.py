import hashlib
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from fluqlite.cli.data import app
from fluqlite.data.datasets import registry
from fluqlite.data.datasets.files import File


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A data folder that holds only a small "pima"."""
    file = File("pima.csv", f"sha256:{hashlib.sha256(b'rows').hexdigest()}")
    monkeypatch.setattr(registry, "PIMA", replace(registry.PIMA, files=(file,)))
    monkeypatch.setenv("FLUQLITE_DATA", str(tmp_path))
    (tmp_path / "pima.csv").write_bytes(b"rows")
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_list(folder):
    result = run("list")
    lines = [" ".join(line.split()) for line in result.output.splitlines()]
    assert result.exit_code == 0
    assert "heart classification 4 natural absent CC BY 4.0" in lines
    assert "pima classification 4 simulated present CC0 (unconfirmed)" in lines
    assert "phantom-masks segmentation 5 simulated bundled MIT" in lines
    assert str(folder) in result.output


def test_fetch_copies_what_is_at_hand(folder):
    result = run("fetch", "pima", "digits", "--to", folder / "usb stick")
    assert result.exit_code == 0
    assert [path.read_bytes() for path in (folder / "usb stick").iterdir()] == [b"rows"]
    assert "digits: bundled" in result.output


def test_one_failure_does_not_stop_the_others(folder):
    result = run("fetch", "heart", "glioma", "pima", "--to", folder / "out")
    assert result.exit_code == 1
    assert "processed.cleveland.data" in result.output
    assert "Could not fetch: heart, glioma." in result.output
    assert (folder / "out" / "pima.csv").exists()


def test_all_includes_a_present_set_that_has_no_download(folder):
    result = run("fetch", "--all", "--to", folder / "out")
    assert "pima: verified" in result.output
    assert "glioma: skipped" in result.output


def test_a_corrupt_file_is_reported_and_kept(folder):
    (folder / "pima.csv").write_bytes(b"edited")
    result = run("fetch", "pima")
    assert result.exit_code == 1
    assert "is damaged" in result.output
    assert (folder / "pima.csv").read_bytes() == b"edited"


def test_a_target_that_is_a_file_is_reported(folder):
    result = run("fetch", "pima", "--to", folder / "pima.csv")
    assert result.exit_code == 1
    assert "Fetching it failed" in result.output
    assert (folder / "pima.csv").read_bytes() == b"rows"


@pytest.mark.parametrize(("names", "message"), [((), "--all"), (("pima", "hart"), "'hart'")])
def test_usage_errors_fetch_nothing(names, message, folder):
    result = run("fetch", *names, "--to", folder / "out")
    assert result.exit_code == 2
    assert message in result.output
    assert not (folder / "out").exists()


def test_importing_the_commands_loads_nothing_heavy():
    code = "import sys, fluqlite.cli.data; print({'numpy', 'pooch', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
