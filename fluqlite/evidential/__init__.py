"""Evidential and single-pass models."""
