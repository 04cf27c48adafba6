"""`python_tool()`: real CPython for a model, in a sandbox, on the agent's files."""
