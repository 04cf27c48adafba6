"""The archiver as a process. It is apart from the ingress, whose one core serves clients."""
