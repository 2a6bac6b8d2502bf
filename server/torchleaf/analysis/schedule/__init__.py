"""Which code runs, from what state, and on which budget."""
