"""What torch does: the generated tables, and the special cases written beside them."""
