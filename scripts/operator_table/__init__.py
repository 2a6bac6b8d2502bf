"""Generates `operators/operators.json` from the installed torch. See docs/operators.md."""
