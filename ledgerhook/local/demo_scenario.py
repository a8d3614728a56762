"""The demo scenario: a merchant calls the HTTP API, and a provider sends signed webhooks."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from ledgerhook import signatures
from ledgerhook.local.errors import LocalServerError
from ledgerhook.processor.base.ids import generate_id

type Json = dict[str, Any]
PROVIDER = "cards"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class DemoStep:
    description: str
    outcome: str
    """The resulting statuses, as read from the API."""
    entries: list[Json]


class DemoClient:
    def __init__(self, http: aiohttp.ClientSession, api_key: str) -> None:
        self._http = http
        self._api_key = api_key
        self._secret = signatures.generate_secret()
        self._recorded_transaction_ids: set[str] = set()

    async def send_request(self, method: str, path: str, **body: object) -> Json:
        headers = {
            "Authorization": f"Bearer {self._api_key}",
            "Idempotency-Key": generate_id("demo"),
        }
        request = self._http.request(method, f"/v1/admin{path}", json=body or None, headers=headers)
        async with request as response:
            response_body: Json = await response.json(content_type=None)
        if not response.ok:
            raise LocalServerError(f"{method} {path} was rejected: {response_body['detail']}")
        return response_body

    async def add_provider(self) -> None:
        credentials = {"webhook_secrets": [self._secret]}
        await self.send_request(
            "PUT", f"/providers/{PROVIDER}", kind="sandbox", credentials=credentials
        )

    async def create_order(
        self, customer_id: str, amount_minor: int, operation: str = "goods", **fields: object
    ) -> Json:
        fields |= {"customer_id": customer_id, "operation": operation, "currency": "EUR"}
        return await self.send_request("POST", "/orders", subtotal_minor=amount_minor, **fields)

    async def cancel_order(self, order: Json) -> None:
        await self.send_request("POST", f"/orders/{order['id']}/cancel")

    async def register_payment(self, order: Json) -> Json:
        return await self.send_request(
            "POST",
            f"/orders/{order['id']}/payments",
            provider=PROVIDER,
            provider_reference=generate_id("charge"),
            amount_minor=order["external_minor"],
        )

    async def pay_order(self, order: Json, **overrides: object) -> Json:
        return await self.send_payment_webhook(await self.register_payment(order), **overrides)

    async def send_payment_webhook(self, payment: Json, **overrides: object) -> Json:
        """Send a signed `payment.succeeded` webhook, and return the payment once processed."""
        data = {name: payment[name] for name in ("amount_minor", "currency")}
        data |= {"reference": payment["provider_reference"], **overrides}
        body = msgspec.json.encode({"type": "payment.succeeded", "data": data})
        event_id = generate_id("evt")
        keys = [signatures.decode_secret(self._secret)]
        headers = signatures.build_signed_headers(keys, event_id, int(time.time()), body)
        async with self._http.post(
            f"/v1/webhooks/{PROVIDER}", data=body, headers=headers
        ) as response:
            response.raise_for_status()
        return await self.wait_until(
            f"/payments/{payment['id']}",
            lambda resource: any(
                event["provider_event_id"] == event_id for event in resource["events"]
            ),
        )

    async def wait_until(self, path: str, is_ready: Callable[[Json], bool]) -> Json:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not is_ready(response_body := await self.send_request("GET", path)):
            if time.monotonic() > deadline:
                raise LocalServerError(f"timed out after {_TIMEOUT_SECONDS} seconds polling {path}")
            await asyncio.sleep(0.01)
        return response_body

    async def record_step(self, description: str, outcome: str) -> DemoStep:
        """Return a step with the ledger entries posted since the previous step."""
        transactions = (await self.send_request("GET", "/ledger/transactions"))["data"]
        new_transactions = [
            transaction
            for transaction in reversed(transactions)
            if transaction["id"] not in self._recorded_transaction_ids
        ]
        self._recorded_transaction_ids.update(transaction["id"] for transaction in new_transactions)
        return DemoStep(
            description,
            outcome,
            [entry for transaction in new_transactions for entry in transaction["entries"]],
        )

    async def record_payment_step(self, description: str, payment: Json) -> DemoStep:
        order = await self.send_request("GET", f"/orders/{payment['order_id']}")
        return await self.record_step(
            description, f"{payment['events'][-1]['type']}\norder {order['state']}"
        )


async def run_demo_scenario(client: DemoClient) -> AsyncIterator[DemoStep]:
    await client.add_provider()
    expiring_order = await client.create_order("eve", 1500, expires_in_seconds=1)
    expiry_timer = asyncio.create_task(asyncio.sleep(1.05))

    order = await client.create_order("ann", 2500)
    exact_payment = await client.pay_order(order)
    yield await client.record_payment_step("Ann pays 25.00 for an order.", exact_payment)
    yield await client.record_payment_step(
        "The provider reports it again.", await client.send_payment_webhook(exact_payment)
    )
    yield await client.record_payment_step("She pays a second time.", await client.pay_order(order))

    underpayment = await client.pay_order(await client.create_order("bob", 4000), amount_minor=3600)
    yield await client.record_payment_step("Bob pays 36.00 of 40.00.", underpayment)
    overpayment = await client.pay_order(await client.create_order("bob", 1000), amount_minor=1200)
    yield await client.record_payment_step("He pays 12.00 for 10.00.", overpayment)
    usd_payment = await client.pay_order(await client.create_order("bob", 800), currency="USD")
    yield await client.record_payment_step("He pays dollars for euros.", usd_payment)

    topup_payment = await client.pay_order(await client.create_order("cat", 2000, "topup"))
    yield await client.record_payment_step("Cat tops up her wallet by 20.00.", topup_payment)
    await client.cancel_order(wallet_order := await client.create_order("cat", 2400))
    mixed_payment = await client.pay_order(await client.create_order("cat", 3000))
    yield await client.record_payment_step(
        "She buys for 30.00; the wallet pays first.", mixed_payment
    )
    description = "She pays the rest of an order whose wallet part she has spent."
    yield await client.record_payment_step(description, await client.pay_order(wallet_order))

    await client.cancel_order(cancelled_order := await client.create_order("dan", 900))
    yield await client.record_payment_step(
        "Dan pays for a cancelled order.", await client.pay_order(cancelled_order)
    )
    await expiry_timer
    yield await client.record_payment_step(
        "Eve pays after her order's time is up.", await client.pay_order(expiring_order)
    )

    yield await _run_refund_step(client, "The shop refunds 5.00 to Ann.", exact_payment, 500)
    yield await _run_resolution_step(
        client, "An operator moves Bob's 36.00 to his wallet.", underpayment
    )


async def _run_refund_step(
    client: DemoClient, description: str, payment: Json, amount_minor: int
) -> DemoStep:
    path = f"/payments/{payment['id']}/refunds"
    refund = await client.send_request(
        "POST", path, amount_minor=amount_minor, reason="a damaged item"
    )
    refund = await client.wait_until(
        f"/refunds/{refund['id']}", lambda resource: bool(resource["finished_at"])
    )
    return await client.record_step(description, f"refund\n{refund['status']}")


async def _run_resolution_step(client: DemoClient, description: str, payment: Json) -> DemoStep:
    (case,) = (await client.send_request("GET", f"/cases?payment_id={payment['id']}"))["data"]
    case = await client.send_request("POST", f"/cases/{case['id']}/resolve", action="credit_wallet")
    return await client.record_step(description, f"{case['resolution']}\ncase {case['status']}")
