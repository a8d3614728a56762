"""A simulated provider for test mode: a gateway whose checkout page is served by Ledgerhook."""

import time

import msgspec
from pydantic import Field
from yarl import URL

from ledgerhook import signatures
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.api.fields import SigningSecret
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    Checkout,
    CheckoutRequest,
    RefundRequest,
    SupportsRefunds,
)
from ledgerhook.processor.providers.adapters.standard import (
    StandardCredentials,
    StandardWebhookAdapter,
)
from ledgerhook.processor.providers.updates import RefundUpdate


class SandboxCredentials(StandardCredentials):
    webhook_secrets: list[SigningSecret] = Field(
        default_factory=lambda: [signatures.generate_secret()],
        min_length=1,
        max_length=5,
        repr=False,
    )


class Sandbox(StandardWebhookAdapter, SupportsRefunds):
    provider_type = "sandbox"
    credentials_model = SandboxCredentials
    test_only = True
    partial_refund = True
    refund_lookup = "identity"
    key_lifetime_seconds = 365 * 86400

    def build_webhook(self, type: str, **data: object) -> tuple[bytes, dict[str, str]]:
        """Build the body and signed headers of an event, as a real gateway would send it."""
        body = msgspec.json.encode({"type": type, "mode": "test", "data": data})
        return body, signatures.build_signed_headers(
            self.keys, generate_id("msg"), int(time.time()), body
        )

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        url = URL(f"{request.public_url}/sandbox/{request.payment_id}")
        if request.return_url:
            url = url.with_query(return_url=request.return_url)
        return Checkout(request.payment_id, str(url))

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        return request.build_update("succeeded", f"sandbox_{request.refund_id}")

    async def find_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate | None:
        return await self.create_refund(http, request)
