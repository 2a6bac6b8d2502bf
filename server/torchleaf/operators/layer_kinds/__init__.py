"""The tensors and the forward pass of each kind of built-in layer."""
