"""Graphs that take memory, and that no backward pass uses."""
