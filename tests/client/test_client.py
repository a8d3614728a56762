import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from typing import get_type_hints

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from standardwebhooks import Webhook

from ledgerhook import client as library
from ledgerhook import signatures
from ledgerhook.client import BadDelivery, Ledgerhook, arguments, transport, verify_delivery
from ledgerhook.processor.infrastructure.api.routing import ROUTES


@pytest.fixture
async def client(harness, monkeypatch):
    monkeypatch.setattr(transport, "_INITIAL_BACKOFF_SECONDS", 0.001)
    async with Ledgerhook(harness.url, harness.api_key) as client:
        yield client


async def test_request_with_lost_response_is_retried_and_executed_once(harness, client):
    faults = ["drop", "bad gateway"]

    async def proxy_request(request):
        url, body = harness.url + request.path, await request.read()
        async with harness.http.post(url, data=body, headers=request.headers) as response:
            relayed_response = web.json_response(await response.json(), status=response.status)
        fault = faults.pop(0) if faults else None
        if fault == "drop":
            request.transport.abort()
        return web.Response(status=502) if fault else relayed_response

    async with (
        RawTestServer(proxy_request, host="127.0.0.1") as server,
        Ledgerhook(str(server.make_url("")), harness.api_key) as proxied_client,
    ):
        order = await proxied_client.create_order("ann", "goods", "EUR", subtotal_minor=5)
        assert [item.id async for item in client.orders()] == [order.id]

        faults += ["drop"] * 5
        with pytest.raises(library.Unreachable) as error_info:
            await proxied_client.create_order("bob", "goods", "EUR", subtotal_minor=5)
    key = error_info.value.idempotency_key
    await client.create_order("bob", "goods", "EUR", subtotal_minor=5, idempotency_key=key)
    assert await harness.count_rows("orders") == 2


async def test_errors_expose_code_and_problem_fields(harness, stripe, client):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    with pytest.raises(library.Conflict) as error_info:
        await client.refund_payment(payment["id"], "too much", amount_minor=1001)
    assert error_info.value.code == "refund_too_large"
    assert error_info.value.problem["refundable_minor"] == 1000
    with pytest.raises(library.NotFound):
        await client.get_order("ord_/../../keys")


async def test_lists_are_paginated_and_filtered(harness, client):
    await asyncio.gather(
        *(harness.create_order(customer_id=f"a/b {index % 2}") for index in range(7))
    )
    assert len([item async for item in client.items("/orders", limit=2)]) == 7
    assert len([item async for item in client.items("/events", limit=2)]) == 7
    today = datetime.now(UTC).date()
    assert len([order async for order in client.orders(customer_id="a/b 0", state="Pending")]) == 4
    assert [order async for order in client.orders(created_from=today + timedelta(days=1))] == []
    assert (await client.get_wallet("a/b 0", "eur")).balance_minor == 0


async def test_every_typed_method_parses_server_response(harness, stripe, client):
    order = await client.create_order(7, "goods", "EUR", subtotal_minor=900)
    assert (await client.cancel_order(order.id)).state == "cancelled"
    await harness.pay_order(stripe, await harness.create_order(), 1)
    (case,) = [item async for item in client.cases(status="open")]
    assert (await client.resolve_case(case.id, "credit_wallet")).status == "resolved"
    (refund,) = [item async for item in client.refunds(order_id=case.order_id)]
    assert await client.get_refund(refund.id) == refund
    (payment,) = [item async for item in client.payments(status="succeeded")]
    assert (await client.get_payment(payment.id)).received_minor == 1

    await harness.create_order(0)
    (fulfillment,) = await client.claim_fulfillments()
    assert (await client.acknowledge(fulfillment.id)).order.state == "fulfilled"
    assert (await client.report_undeliverable(fulfillment.id, "sold out")).order.state == "refunded"
    page = await anext(client.feed(type="order.fulfilled"))
    assert [event.subject_id for event in page.data] == [fulfillment.order.id]


@pytest.mark.parametrize(
    ("options", "route"),
    [
        (arguments.OrderOptions, "create_order"),
        (arguments.PaymentOptions, "create_payment"),
        (arguments.RefundOptions, "refund_payment"),
        (arguments.EndpointOptions, "put_endpoint"),
        (arguments.ClaimOptions, "claim_fulfillments"),
        (arguments.OrderFilters, "list_orders"),
        (arguments.PaymentFilters, "list_payments"),
        (arguments.PaymentFilters, "list_refunds"),
        (arguments.CaseFilters, "list_cases"),
    ],
)
def test_server_accepts_every_client_argument(options, route):
    model = ROUTES[route].body_model or ROUTES[route].query_model
    assert get_type_hints(options).keys() - {"idempotency_key"} <= model.model_fields.keys()


def test_only_recent_delivery_with_valid_signature_verifies():
    secret, now = signatures.generate_secret(), datetime.now(UTC)
    body = '{"id":"evt_1","type":"a","timestamp":"2030-01-01T00:00:00Z","subject_id":"b","data":{}}'

    def build_headers(signing_secret=secret, timestamp=now):
        return {
            "Webhook-Id": "evt_1",
            "Webhook-Timestamp": str(int(timestamp.timestamp())),
            "Webhook-Signature": "v1,other "
            + Webhook(signing_secret).sign("evt_1", timestamp, body),
        }

    assert verify_delivery(secret, build_headers(), body.encode()).id == "evt_1"
    for invalid_headers, invalid_body in [
        (build_headers(), body + " "),
        (build_headers(signatures.generate_secret()), body),
        (build_headers(timestamp=now - timedelta(minutes=6)), body),
        ({}, body),
    ]:
        with pytest.raises(BadDelivery):
            verify_delivery(secret, invalid_headers, invalid_body.encode())


def test_client_imports_no_server_modules():
    code = "import sys, ledgerhook.client; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"ledgerhook.processor", "asyncpg", "dramatiq", "redis"} & set(module_names)


async def test_client_can_send_explicit_null(client):
    limits = await client.request("PUT", "/subscription-limit", {"max_per_customer": None})
    assert limits["max_per_customer"] is None
