"""Runs in the user's interpreter. Needs only torch and the standard library."""
