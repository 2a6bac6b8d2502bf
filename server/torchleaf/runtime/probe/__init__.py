"""Runs users' code, on request only."""
