"""Gaussian processes and Bayesian optimisation across sites."""

__all__: list[str] = []
