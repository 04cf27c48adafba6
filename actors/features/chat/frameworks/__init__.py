"""Runs the agents of other frameworks as replies."""
