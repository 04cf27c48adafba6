"""`Knowledge`: reads an agent's files, and lets its model search and cite them."""
