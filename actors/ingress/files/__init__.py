"""Serves agents' files. Their bytes go between the client and the object store, past the agent."""
