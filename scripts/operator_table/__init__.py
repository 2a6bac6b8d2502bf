"""Generates `operators/operators.json` from the installed torch.

See docs/contributing/operators.md.
"""
