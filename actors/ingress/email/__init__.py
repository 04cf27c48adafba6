"""Takes mail for agents: by SMTP, from a provider's webhook, or from the console."""
