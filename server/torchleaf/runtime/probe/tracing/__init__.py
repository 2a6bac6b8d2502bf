"""Runs the interpreter while noting what each statement needs, for the probe's slices."""
