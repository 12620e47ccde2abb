"""Bayesian methods that give each site a posterior of its own."""

__all__: list[str] = []
