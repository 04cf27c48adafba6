"""`CodeMode`: the model writes a program that calls the tools, and Monty runs it durably."""
