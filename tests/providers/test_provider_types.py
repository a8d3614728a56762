"""End-to-end payments through each built-in provider, and through localstripe."""

import json
from datetime import UTC, datetime

import pytest
import standardwebhooks
import stripe as stripe_package
from aiohttp.test_utils import TestServer

from ledgerhook.signatures import generate_secret
from tests.fakes.records import Delivery
from tests.harness import wait_until
from tests.support import PAID_ORDER_BALANCES, get_payment_event_types


async def test_a_gateway_that_signs_with_the_standardwebhooks_package_settles(harness):
    secret = generate_secret()
    config = {"kind": "standard", "credentials": {"webhook_secrets": [secret]}}
    await harness.put("/providers/gateway", config)
    payment = await harness.create_checkout(await harness.create_order(1000), "gateway")
    data = {"reference": "t1", "payment_id": payment["id"], "amount_minor": 1000, "fee_minor": 30}
    body = json.dumps({"type": "payment.succeeded", "data": data | {"currency": "eur"}})

    def build_delivery(secret, signed_id="msg_1"):
        now = datetime.now(UTC)
        headers = {
            "webhook-id": "msg_1",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(secret).sign(signed_id, now, body),
        }
        return Delivery("", body.encode(), lambda _body: headers)

    forged_deliveries = build_delivery(generate_secret()), build_delivery(secret, "msg_2")
    await harness.post_webhooks(*forged_deliveries, provider="gateway", expected_status=401)
    await harness.deliver_webhooks(
        build_delivery(secret), build_delivery(secret), provider="gateway"
    )
    assert await harness.get_balances() == PAID_ORDER_BALANCES | {
        "provider_clearing": 970,
        "fees": 30,
    }


@pytest.mark.filterwarnings("ignore:Bare functions are deprecated")
async def test_a_payment_made_on_localstripe_settles_through_its_webhook_and_is_refunded(
    harness, monkeypatch
):
    from localstripe import resources, server, webhooks

    monkeypatch.setattr(resources.Store, "dump_to_disk", lambda _store: None)
    monkeypatch.setattr(webhooks, "_webhooks", {})
    key, secret = "sk_test_localstripe", "whsec_localstripe"
    app = server.web.Application(middlewares=[server.error_middleware, server.auth_middleware])
    for route in server.app.router.routes():
        app.router.add_route(route.method, route.resource.canonical, route.handler)
    async with TestServer(app, host="127.0.0.1") as localstripe_server:
        url = f"http://127.0.0.1:{localstripe_server.port}"
        credentials = {"api_key": key, "webhook_secrets": [secret]}
        config = {"kind": "stripe", "credentials": credentials, "api_url": url}
        await harness.put("/providers/stripe", config)
        webhooks.register_webhook("ours", f"{harness.url}/v1/webhooks/stripe", secret, None)

        http = stripe_package.AIOHTTPClient(session=harness.http)
        api = stripe_package.StripeClient(key, base_addresses={"api": url}, http_client=http).v1
        intent = await api.payment_intents.create_async(
            {"amount": 1000, "currency": "eur", "payment_method": "pm_card_visa"}
        )
        order = await harness.create_order(1000)
        await harness.create_checkout(order, provider_reference=intent.id)
        await api.payment_intents.confirm_async(intent.id)

        async def is_paid():
            await harness.drain_queues("webhooks")
            return (await harness.reload_resource(order))["state"] == "paid"

        await wait_until(is_paid)
        assert await harness.get_balances() == PAID_ORDER_BALANCES

        await harness.post(
            f"/orders/{order['id']}/refunds", {"reason": "a test", "amount_minor": 400}
        )
        await harness.drain_queues()
        assert [refund.amount for refund in (await api.refunds.list_async()).data] == [400]
    assert await harness.get_balances() == {"provider_clearing": 600, "platform_clearing": 600}


@pytest.fixture
async def transfer(harness):
    """A pending bank transfer."""
    await harness.put("/providers/bank", {"kind": "manual", "settings": {"instructions": "IBAN 1"}})
    return await harness.create_checkout(await harness.create_order(1000), "bank")


@pytest.mark.parametrize(
    ("received_minor", "expected_event_type"), [(1000, "paid"), (990, "underpayment")]
)
async def test_operator_approves_transfer_once_with_received_amount(
    harness, transfer, received_minor, expected_event_type
):
    harness.advance_clock(days=3)
    await harness.run_maintenance_tasks("expire_orders")
    path = f"/payments/{transfer['id']}"
    await harness.post(f"{path}/approve", {"amount_minor": received_minor})
    repeat_error = await harness.post(
        f"{path}/approve", {"amount_minor": received_minor}, expected_status=409
    )
    await harness.post(f"{path}/reject", {"reason": "a mistake"}, expected_status=409)

    assert (transfer["instructions"], repeat_error["code"]) == ("IBAN 1", "already_decided")
    assert get_payment_event_types(await harness.get(path)) == [expected_event_type]
    assert (await harness.get_balances())["provider_clearing"] == received_minor


async def test_rejected_transfer_posts_nothing_and_cannot_be_approved(harness, transfer):
    path = f"/payments/{transfer['id']}"
    assert (await harness.post(f"{path}/reject", {"reason": "never came"}))["status"] == "cancelled"
    await harness.post(f"{path}/approve", {"amount_minor": 1000}, expected_status=409)
    assert await harness.get_balances() == {}


async def test_operator_cannot_approve_non_manual_payment(harness, stripe):
    payment = await harness.create_checkout(await harness.create_order(1000))
    error = await harness.post(
        f"/payments/{payment['id']}/approve", {"amount_minor": 1}, expected_status=409
    )
    assert error["code"] == "not_a_manual_payment"


async def test_each_sandbox_button_produces_its_payment_classification(harness):
    await harness.put("/providers/sandbox", {"kind": "sandbox"})
    for button, expected_payments in {
        "exact": [("paid", 1000)],
        "under": [("underpayment", 900)],
        "over": [("overpayment", 1100)],
        "twice": [("paid", 1000), ("double_payment", 1000)],
        "decline": [(None, 0)],
    }.items():
        order = await harness.create_order(1000)
        url = (await harness.create_checkout(order, "sandbox"))["checkout_url"]
        async with harness.http.get(url) as page:
            assert f'value="{button}"' in await page.text()
        async with harness.http.post(url, data={"pay": button}) as page:
            assert page.status == 200
        await harness.drain_queues()
        payments = (await harness.reload_resource(order))["payments"]
        assert [
            (payment["classification"], payment["received_minor"]) for payment in payments
        ] == expected_payments


async def test_there_is_no_sandbox_in_a_live_installation(harness_factory):
    live_harness = await harness_factory("live")
    error = await live_harness.put("/providers/sandbox", {"kind": "sandbox"}, expected_status=422)
    assert "LEDGERHOOK_MODE" in error["detail"]
