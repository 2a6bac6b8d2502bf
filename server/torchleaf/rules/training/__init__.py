"""Rules about the training loop and its optimizers."""
