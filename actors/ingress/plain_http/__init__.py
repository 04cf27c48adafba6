"""The ways to reach an agent without a socket. Those for chats are views of one stream."""
