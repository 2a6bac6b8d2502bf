"""Hover, hints, actions and the graph as plain data, for the server and the command line."""
