"""Rules about tensors that should be leaves, or should stay so."""
