"""Runs a LangGraph graph as a reply."""
