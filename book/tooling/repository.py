"""The project's git URL: one setting, `repository.url` in `_config.yml`."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from book.tooling import BookError, notebooks


def configured_url(root: Path) -> str:
    """The committed setting, which every notebook's install cell repeats. May be empty."""
    config = yaml.safe_load((root / "_config.yml").read_text(encoding="utf-8"))
    return config["repository"]["url"] or ""


def remote_url(root: Path) -> str:
    """The public form of the remote `origin`, or an empty string where there is none."""
    if not (root / ".git").exists():
        return ""
    command = ["git", "config", "--get", "remote.origin.url"]
    remote = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    return public_url(remote, root) if remote else ""


def published_url(root: Path) -> str:
    """The URL that the rendered book shows: the setting, else a remote that is not a folder."""
    remote = remote_url(root)
    return configured_url(root) or ("" if remote.startswith("file:") else remote)


def public_url(remote: str, root: Path) -> str:
    """Turn any form of git remote into a URL that pip accepts and that holds no credentials."""
    if "://" not in remote:
        scp_form = re.fullmatch(r"(?:[^@/\\]+@)?([^:/\\]{2,}):/?(.+)", remote)
        if not scp_form:
            return (root / remote).resolve().as_uri()
        remote = f"ssh://{scp_form[1]}/{scp_form[2]}"
    parts = urlsplit(remote)
    if parts.scheme == "file":
        return remote
    is_web = parts.scheme in {"http", "https"}
    scheme = parts.scheme if is_web else "https"
    host = parts.netloc.rpartition("@")[2] if is_web else parts.hostname
    return f"{scheme}://{host}{parts.path.rstrip('/').removesuffix('.git')}"


def link(root: Path, url: str | None = None) -> str:
    """Store `url`, by default the git remote's, and stamp the chapters. "" clears the setting."""
    if url is None and not (url := remote_url(root)):
        raise BookError("There is no git remote called origin. Add one, or give a URL.")
    url = url and public_url(url, root)
    _store_url(root, url)
    for path in notebooks.chapter_paths(root):
        notebooks.sync(path, root, url)
    return url


def _store_url(root: Path, url: str) -> None:
    """Write the setting, keeping the comments in `_config.yml`."""
    path = root / "_config.yml"
    text, count = re.subn(
        r"(?m)^(repository:\n(?: .*\n)*?  url:).*$",
        lambda match: f"{match[1]} {json.dumps(url)}",
        path.read_text(encoding="utf-8"),
    )
    if count != 1:
        raise BookError("_config.yml needs a `repository:` block with a `url:` line.")
    path.write_text(text, encoding="utf-8", newline="\n")
