"""Writing, executing, rendering and checking the book."""


class BookError(Exception):
    """A problem that the author can fix, shown without a traceback."""
