"""Erasing and exporting all that belongs to one user."""
