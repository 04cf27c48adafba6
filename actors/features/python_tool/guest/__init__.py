"""What runs inside the sandbox. It imports nothing of Roost, and the host trusts none of it."""
