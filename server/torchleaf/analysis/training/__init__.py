"""What becomes of each tensor that is meant to be trained."""
