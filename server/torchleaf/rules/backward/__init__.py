"""Rules about the graph and the backward pass."""
