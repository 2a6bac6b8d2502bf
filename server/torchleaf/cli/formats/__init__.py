"""One module an output format of `check`. Each has `write(findings, console)`."""

NAMES = ("full", "concise", "json", "sarif", "github")
FOR_PEOPLE = ("full", "concise")
LISTING_FIXES = ("full", "json", "sarif")
"""Only these pay for working out the fixes."""
