"""Failures that the user can put right."""


class ProbeError(Exception):
    """The user's code could not be started. The message is one line, fit to show as it is."""


class Undecidable(Exception):
    """No slice can answer for this tensor. The message says why."""


class Cancelled(Exception):
    """Whoever asked for the probe no longer waits for it."""
