"""Ready-made tools with which a model reads web pages, and reads and writes its files."""
