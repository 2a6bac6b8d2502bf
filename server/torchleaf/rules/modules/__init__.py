"""Rules about what a Module registers."""
