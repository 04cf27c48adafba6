"""The headers with which each service would send a body. Two come from the makers' libraries."""

import hmac
import time
from datetime import UTC, datetime

from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook

from actors.webhooks import GitHub, Slack, StandardWebhooks, Stripe

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
OTHER_SECRET = "whsec_C2FVsBQIhrscChlQIMV+b5sSYspob7oD"


def slack(body, secret=SECRET, age=0, id=None):
    timestamp = str(int(time.time() - age))
    signature = SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature}


def github(body, secret=SECRET, age=0, id="1"):
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    return {
        "X-Hub-Signature-256": f"sha256={signature}",
        "X-GitHub-Delivery": id,
        "X-GitHub-Event": "push",
    }


def stripe(body, secret=SECRET, age=0, id=None):
    timestamp = int(time.time() - age)
    signature = hmac.new(secret.encode(), b"%d.%b" % (timestamp, body), "sha256").hexdigest()
    return {"Stripe-Signature": f"t={timestamp},v1={signature}"}


def standard(body, secret=SECRET, age=0, id="1"):
    timestamp = int(time.time() - age)
    signature = Webhook(secret).sign(id, datetime.fromtimestamp(timestamp, UTC), body)
    return {"webhook-id": id, "webhook-timestamp": str(timestamp), "webhook-signature": signature}


SIGNERS = {Slack: slack, GitHub: github, Stripe: stripe, StandardWebhooks: standard}
