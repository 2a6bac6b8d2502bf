"""`torchleaf observe`: runs a whole script for a few steps, and judges what the agent saw."""
