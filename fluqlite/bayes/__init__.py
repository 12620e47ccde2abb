"""Bayesian federated learning."""
