"""Where uncertainty comes from."""
