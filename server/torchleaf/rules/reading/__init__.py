"""Rules about what torchleaf could not read."""
