"""`/_a2a`: A2A 1.0, through the routes of its SDK. A context is the agent, and a task a reply."""
