"""The one local trainer, which takes every gradient step of every method."""
