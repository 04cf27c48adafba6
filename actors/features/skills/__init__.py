"""`Skills`: folders of instructions, which a model reads when a task calls for them."""
