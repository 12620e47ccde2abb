"""Plots in one house style."""
