"""A progress bar that stays out of logs and published notebooks."""

import sys

from tqdm import tqdm


def progress_bar(label: str, rounds: int, wanted: bool | None) -> tqdm:
    """Return a bar over rounds. Unless told, it shows on a terminal or in a live notebook."""
    if wanted is None:
        kernel = getattr(sys.stderr, "parent_header", None)
        # Front ends with a person at them accept input; papermill's requests do not.
        live = bool(kernel and kernel.get("content", {}).get("allow_stdin"))
        wanted = live or sys.stderr.isatty()
    return tqdm(total=rounds, desc=label, unit="round", disable=not wanted, leave=False)
