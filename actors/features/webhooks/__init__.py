"""Signed requests from other services, checked at the ingress and then run as jobs."""
