"""Signed requests from other services."""

from actors.features.webhooks.delivery import Delivery
from actors.features.webhooks.schemes import GitHub, Scheme, Signed, Slack, StandardWebhooks, Stripe

__all__ = ["Delivery", "GitHub", "Scheme", "Signed", "Slack", "StandardWebhooks", "Stripe"]
