"""What a model remembers about a user, in all of their threads."""
