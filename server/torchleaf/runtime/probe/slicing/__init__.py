"""Cuts a program down to what one tensor needs. Nothing here runs the user's code."""
