"""Turns files into passages. It runs in a process of its own, which `reader.py` starts."""
