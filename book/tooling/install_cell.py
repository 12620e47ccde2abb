"""The first cell of every chapter, which sets up Colab or any other bare environment."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from book.tooling import BookError

_TEMPLATE = """\
# Installs what this chapter needs, if anything is missing. Written by `python -m book sync`.
import subprocess
import sys
from importlib.metadata import distributions

_needs = {{
{needs}
}}
_found = reversed(list(distributions()))
_have = {{str(d.name).lower().replace("_", "-"): d.version for d in _found}}
_missing = [spec for name, spec in _needs.items() if name not in _have]
if None in _missing:
    raise ModuleNotFoundError(
        "fluqlite is not installed, and this notebook does not know its repository. "
        "Run `pip install .` in a copy of the project, then run this cell again."
    )
if _missing:
    _held = ("numpy", "torch", "torchvision")
    _keep = [f"{{name}}=={{_have[name]}}" for name in _held if name in _have]
    _pip = [sys.executable, "-m", "pip", "install", "--quiet", *_missing, *_keep]
    _result = subprocess.run(_pip, capture_output=True, text=True)
    if _result.returncode:
        raise RuntimeError(f"pip could not install {{_missing}}:\\n{{_result.stderr}}")"""


def install_source(root: Path, url: str, extras: Sequence[str]) -> str:
    """The cell's code. An extra is spelt out, so adding one never reinstalls fluqlite itself."""
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    known = project.get("optional-dependencies", {})
    # Not `fluqlite @ git+URL`: older pips reject that form for a local repository.
    needs = {"fluqlite": json.dumps(f"git+{url}") if url else "None"}
    for extra in extras:
        if extra not in known:
            raise BookError(f"pyproject.toml has no extra {extra!r}. It has: {', '.join(known)}.")
        for spec in known[extra]:
            needs[canonicalize_name(Requirement(spec).name)] = json.dumps(spec)
    lines = [f'    "{name}": {spec},' for name, spec in needs.items()]
    # A long URL cannot be wrapped, and must not fail the linter.
    lines = [line if len(line) <= 100 else f"{line}  # noqa: E501" for line in lines]
    return _TEMPLATE.format(needs="\n".join(lines))
