"""The table of `params`: what will learn, and for what will not, why."""
