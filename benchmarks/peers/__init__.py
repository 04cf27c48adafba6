"""Other systems, each with a small app that does the same work as one of Roost's."""
