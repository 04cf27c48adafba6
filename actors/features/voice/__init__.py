"""Calls to a chat, in version 1 of Cloudflare's voice protocol."""
