"""The contract of every adapter, subject to its capabilities."""

import math
from copy import replace

import aiohttp
import pytest
import pytest_asyncio

from ledgerhook.processor.providers.registry import ADAPTER_CLASSES
from tests.fakes.base import Fault
from tests.providers.provider_harness import FAKE_PROVIDERS

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(
    params=sorted(ADAPTER_CLASSES.keys() - {"manual", "sandbox"}), loop_scope="module"
)
async def provider_harness(request, provider_harness_factory):
    assert request.param in FAKE_PROVIDERS, "provider type has no entry in FAKE_PROVIDERS"
    provider_harness = await provider_harness_factory(request.param, fee_bps=300)
    if request.param == "stripe":
        await provider_harness.configure_provider(book_fees=True)
    yield provider_harness
    assert await provider_harness.get_clearing_minor() == provider_harness.fake.get_balance_minor()
    assert [
        webhook
        for webhook in await provider_harness.list_webhooks()
        if webhook["status"] not in ("processed", "ignored")
    ] == []


async def test_payment_is_posted_once_despite_duplicate_and_reordered_webhooks(provider_harness):
    payment = await provider_harness.create_checkout()
    deliveries = provider_harness.fake.pay_checkout(payment["checkout_url"])
    await provider_harness.deliver_webhooks(*reversed(deliveries), *deliveries)
    for webhook in await provider_harness.list_webhooks():
        await provider_harness.app.post(f"/webhooks/{webhook['id']}/replay")
    await provider_harness.drain_queues()

    assert (await provider_harness.list_payment_event_types(payment)).count("paid") == 1
    assert (await provider_harness.app.reload_resource(payment))[
        "provider_reference"
    ] == deliveries.id
    assert (await provider_harness.app.get(f"/orders/{payment['order_id']}"))["paid_minor"] == 1000


async def test_tampered_webhook_is_neither_stored_nor_posted(provider_harness):
    payment = await provider_harness.create_checkout(7777)
    authentic_delivery, *remaining_deliveries = provider_harness.fake.pay_checkout(
        payment["checkout_url"]
    )
    body = authentic_delivery.body.replace(b"7777", b"7778").replace(b"77.77", b"77.78")
    # Telegram sends a secret token instead of a signature, so the forged request must omit it.
    headers = {
        name: value for name, value in authentic_delivery.headers.items() if "Secret" not in name
    }
    forged_delivery = replace(authentic_delivery, body=body, signer=lambda _: headers)
    await provider_harness.post_webhooks(
        forged_delivery, expected_status=200 if provider_harness.capabilities["unsigned"] else 401
    )
    assert await provider_harness.list_webhooks() == []
    await provider_harness.deliver_webhooks(authentic_delivery, *remaining_deliveries)
    assert (await provider_harness.app.reload_resource(payment))["received_minor"] == 7777


async def test_a_lost_webhook_only_delays_a_payment(provider_harness):
    payment = await provider_harness.create_checkout()
    await provider_harness.run_polls(minutes=3)
    assert (await provider_harness.app.reload_resource(payment))["status"] == "pending"
    provider_harness.app.advance_clock(minutes=-3)
    lost_deliveries = provider_harness.fake.pay_checkout(payment["checkout_url"])
    await provider_harness.run_polls(minutes=6)

    can_reconcile = (
        provider_harness.capabilities["polling"] or provider_harness.capabilities["listing"]
    )
    assert (await provider_harness.app.reload_resource(payment))["status"] == (
        "succeeded" if can_reconcile else "pending"
    )
    await provider_harness.app.post(
        f"/payments/{payment['id']}/reconcile", expected_status=200 if can_reconcile else 409
    )
    await provider_harness.deliver_webhooks(*lost_deliveries)
    assert (await provider_harness.list_payment_event_types(payment)).count("paid") == 1


async def test_refund_is_paid_once_or_rejected_before_funds_are_reserved(provider_harness):
    payment = await provider_harness.create_paid_payment()
    for amount_minor, capability in (
        (300, "partial_refund"),
        (300, "partial_refund"),
        (None, "refund"),
    ):
        response = await provider_harness.create_refund(
            payment,
            amount_minor,
            expected_status=202 if provider_harness.capabilities[capability] else 422,
        )
        if not provider_harness.capabilities[capability]:
            assert "wallet" in response["detail"]
            assert (await provider_harness.app.reload_resource(payment))["refunding_minor"] == 0
        await provider_harness.drain_queues()
        await provider_harness.deliver_new_webhooks()
    if provider_harness.capabilities["polling"]:
        await provider_harness.app.post(f"/payments/{payment['id']}/reconcile")

    payment = await provider_harness.app.reload_resource(payment)
    assert payment["refunded_minor"] == (1000 if provider_harness.capabilities["refund"] else 0)
    assert [refund["status"] for refund in payment["refunds"]] == ["succeeded"] * len(
        provider_harness.fake.refunds
    )


@pytest.mark.parametrize("fault", [Fault.DROP_RESPONSE, Fault.HANG_AFTER, Fault.RATE_LIMIT])
async def test_a_refund_whose_call_fails_or_times_out_is_paid_once(
    provider_harness, fault, monkeypatch
):
    if not provider_harness.capabilities["refund"]:
        pytest.skip("the provider does not support refunds")
    payment = await provider_harness.create_paid_payment()
    provider_harness.fake.inject_fault(fault, operation="refund")
    await provider_harness.create_refund(payment)
    with monkeypatch.context() as patch:
        patch.setattr(
            provider_harness.app.services.http.session,
            "_timeout",
            aiohttp.ClientTimeout(sock_read=0.1),
        )
        await provider_harness.drain_queues()
    assert (await provider_harness.app.reload_resource(payment))["refunding_minor"] == 1000
    await provider_harness.drain_queues(seconds=5)
    await provider_harness.deliver_new_webhooks()

    assert (await provider_harness.app.reload_resource(payment))["refunded_minor"] == 1000
    assert len(provider_harness.fake.refunds) == 1


async def test_payment_reversals_are_posted_in_any_order(provider_harness):
    payment = await provider_harness.create_checkout()
    deliveries = provider_harness.fake.pay_checkout(payment["checkout_url"])
    if provider_harness.capabilities["disputes"]:
        dispute = provider_harness.fake.open_dispute(deliveries.id)
        provider_harness.fake.withdraw_dispute_funds(dispute.id, fee_minor=15)
        provider_harness.fake.win_dispute(dispute.id)
    amount_minor = (
        400
        if provider_harness.capabilities["partial_refund"]
        else 1000 * provider_harness.capabilities["refund"]
    )
    if amount_minor:
        provider_harness.fake.create_dashboard_refund(deliveries.id, amount_minor)
    await provider_harness.deliver_webhooks(*reversed(provider_harness.fake.take_deliveries()))

    payment = await provider_harness.app.reload_resource(payment)
    assert (payment["refunded_minor"], payment["disputed_minor"]) == (amount_minor, 0)
    assert [stored_dispute["status"] for stored_dispute in payment["disputes"]] == [
        "won"
    ] * provider_harness.capabilities["disputes"]


async def test_order_cancellation_cancels_checkout_if_supported(provider_harness):
    payment = await provider_harness.create_checkout()
    await provider_harness.app.post(f"/orders/{payment['order_id']}/cancel")
    await provider_harness.drain_queues(seconds=2)
    expected_payment_status, expected_checkout_status = (
        ("cancelled", "expired")
        if provider_harness.capabilities["withdraw_checkout"]
        else ("pending", "open")
    )
    assert (await provider_harness.app.reload_resource(payment))[
        "status"
    ] == expected_payment_status
    assert (
        provider_harness.fake.get_checkout(payment["checkout_url"]).status
        == expected_checkout_status
    )


async def test_checkout_without_response_resumes_with_same_idempotency_key(provider_harness):
    path, body = (
        f"/orders/{(await provider_harness.create_order())['id']}/payments",
        {"provider": provider_harness.name},
    )
    provider_harness.fake.inject_fault(Fault.DROP_RESPONSE, operation="checkout", count=math.inf)
    await provider_harness.app.post(path, body, idempotency_key="once", expected_status=503)
    provider_harness.fake.clear_faults()
    payment = await provider_harness.app.post(path, body, idempotency_key="once")
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.pay_checkout(payment["checkout_url"])
    )
    assert (await provider_harness.app.get(f"/orders/{payment['order_id']}"))["paid_minor"] == 1000


async def test_check_detects_invalid_credentials_and_blank_secret_is_rejected(
    provider_harness,
):
    path, config = f"/providers/{provider_harness.name}", provider_harness.fake.config
    check = await provider_harness.app.post(f"{path}/check")
    assert check["passed"]
    assert check["webhook_url"] == f"{provider_harness.app.url}/v1/webhooks/{provider_harness.name}"
    for name, value in config["credentials"].items():
        blank_credentials = config["credentials"] | {
            name: [" "] if isinstance(value, list) else " "
        }
        error = await provider_harness.app.put(
            path, config | {"credentials": blank_credentials}, expected_status=422
        )
        assert f"credentials.{name}" in error["detail"]

    secret_names = config["credentials"].keys() - {"terminal_key", "shop_id"}
    invalid_credentials = {
        name: value + "x"
        for name, value in config["credentials"].items()
        if name in secret_names and isinstance(value, str)
    }
    await provider_harness.app.put(
        path, config | {"credentials": config["credentials"] | invalid_credentials}
    )
    assert (await provider_harness.app.post(f"{path}/check"))["passed"] == (not invalid_credentials)
    await provider_harness.app.put(path, config)
