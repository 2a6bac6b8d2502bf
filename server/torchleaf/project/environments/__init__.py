"""The project's Python environment, and what is installed in it."""
