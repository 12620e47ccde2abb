"""Federations of sites, the ways to make one, and preprocessing."""
