"""``python -m fluqlite``."""

from fluqlite.cli import app

app(prog_name="fluqlite")
