"""Mail to and from agents. `ingress/email/` takes it in, and `chat/by_email.py` answers it."""
