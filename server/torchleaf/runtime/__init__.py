"""All that runs users' code."""
