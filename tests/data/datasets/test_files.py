import threading
from pathlib import Path

import pooch
import pytest
import requests

from fluqlite.data import datasets
from fluqlite.data.datasets import files


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def place(publisher, folder, content):
    path = folder / publisher.file.name
    path.parent.mkdir()
    path.write_bytes(content)
    return path


def test_a_download_is_quiet_and_happens_once(publisher, folder, capfd):
    logged = []
    pooch.get_logger().addFilter(logged.append)
    try:
        assert [len(datasets.load("pima", test=0.5).pooled("test")) for _ in range(2)] == [20, 20]
    finally:
        pooch.get_logger().removeFilter(logged.append)
    assert publisher.requests == 1
    assert [path.read_bytes() for path in files_in(folder)] == [publisher.body]
    assert (logged, *capfd.readouterr()) == ([], "", "")


def test_a_download_has_the_permissions_of_any_new_file(publisher, tmp_path):
    (path,) = datasets.fetch("pima")
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize(
    "behaviour", ["503", "half", "half, length unstated", "half, then stalls", "silent"]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(
    behaviour, publisher, folder, monkeypatch
):
    publisher.behaviour = behaviour
    with monkeypatch.context() as patch, pytest.raises(datasets.DataUnavailable) as caught:
        patch.setattr(files, "PATIENCE_SECONDS", 0.2)
        datasets.load("pima")
    for fact in ("pima.csv", publisher.file.url, publisher.file.checksum, folder / "tables"):
        assert str(fact) in str(caught.value)
    assert files_in(folder) == []
    publisher.behaviour = "good"
    assert datasets.load("pima").name == "pima"


def test_a_wait_that_no_socket_timeout_covers_is_cut_short(publisher, monkeypatch):
    """As when the name look-up hangs."""
    assert files.PATIENCE_SECONDS < 10
    released = threading.Event()
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(requests, "get", lambda *_, **__: released.wait(30))
    with pytest.raises(datasets.DataUnavailable, match="no answer within"):
        datasets.load("pima")
    released.set()


def test_a_file_placed_by_hand_works_in_a_read_only_folder(publisher, folder):
    path = place(publisher, folder, publisher.body)
    for entry in (path, path.parent, folder):
        entry.chmod(0o555)
    try:
        assert datasets.load("pima").name == "pima"
    finally:
        for entry in (path, path.parent, folder):
            entry.chmod(0o755)
    assert (publisher.requests, files_in(folder)) == (0, [path])


def test_a_folder_that_cannot_be_made_is_named(publisher, folder):
    (folder / "tables").touch()
    with pytest.raises(datasets.DataUnavailable, match=r"(?s)Fetching it failed.*FLUQLITE_DATA"):
        datasets.load("pima")


def test_offline_forbids_the_request(publisher, monkeypatch):
    monkeypatch.setenv("FLUQLITE_OFFLINE", "1")
    with pytest.raises(datasets.DataUnavailable, match="FLUQLITE_OFFLINE"):
        datasets.load("pima")
    assert publisher.requests == 0


@pytest.mark.parametrize(
    "use",
    [
        lambda _: datasets.load("pima"),
        lambda _: datasets.load_or_stand_in("pima", "phantoms"),
        lambda _: datasets.fetch("pima"),
        lambda elsewhere: datasets.fetch("pima", elsewhere),
    ],
)
def test_a_corrupt_file_is_reported_and_kept(use, publisher, folder, tmp_path):
    path = place(publisher, folder, b"my own notes")
    with pytest.raises(datasets.DataCorrupt, match=publisher.file.checksum):
        use(tmp_path / "elsewhere")
    assert (path.read_bytes(), publisher.requests) == (b"my own notes", 0)
    assert files_in(tmp_path) == [path]


def test_a_fetched_folder_works_offline(publisher, folder, tmp_path, monkeypatch):
    datasets.fetch("pima", tmp_path / "downloaded")
    assert files_in(folder) == []
    monkeypatch.setenv("FLUQLITE_OFFLINE", "1")
    monkeypatch.setenv("FLUQLITE_DATA", str(tmp_path / "downloaded"))
    datasets.fetch("pima", tmp_path / "copied")
    monkeypatch.setenv("FLUQLITE_DATA", str(tmp_path / "copied"))
    assert datasets.load("pima").name == "pima"
    assert publisher.requests == 1


def test_the_command_downloads_all_and_recovers_from_a_failure(publisher, tmp_path):
    from typer.testing import CliRunner

    from fluqlite.cli.data import app

    command = ["fetch", "--all", "--to", str(tmp_path / "out")]
    publisher.behaviour = "503"
    assert CliRunner().invoke(app, command).exit_code == 1
    publisher.behaviour = "good"
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0
    assert "glioma: skipped" in result.output
    assert (tmp_path / "out" / publisher.file.name).read_bytes() == publisher.body


def test_the_default_folder_is_the_users_cache(monkeypatch):
    monkeypatch.setenv("FLUQLITE_DATA", "")
    assert datasets.data_folder() == pooch.os_cache("fluqlite")
    monkeypatch.setenv("FLUQLITE_DATA", "~/sets")
    assert datasets.data_folder() == Path.home() / "sets"
