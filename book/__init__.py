"""The book's pages, and in `tooling` the code that builds them. Run `python -m book --help`."""
