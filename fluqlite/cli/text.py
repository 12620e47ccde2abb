"""Plain-text output."""

from collections.abc import Sequence


def columns(lines: Sequence[Sequence[str]]) -> str:
    """Return rows of text as left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
