"""Rules about where tensors are."""
