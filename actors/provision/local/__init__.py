"""Runs Redis and Ray on this machine, for as long as the process that started them runs."""

SETUP_ERROR = "setup: "
"""The prefix by which `ray_head` reports that the app's settings, and not Ray, made it exit."""
