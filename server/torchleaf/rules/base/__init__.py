"""What all rules share. Every module in the folders beside this one is a rule."""
