"""The message seam, the local trainer, the in-process runtime and saving."""
