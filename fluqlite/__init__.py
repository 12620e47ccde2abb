"""Uncertainty in medical federated learning."""
