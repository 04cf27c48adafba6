"""Asking for a reply and following it, for callers that have no socket."""
