"""Rules about ignore comments."""
