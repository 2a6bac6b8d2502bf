"""Rules about how `requires_grad` is set."""
