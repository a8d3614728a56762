"""Provider-specific behaviour that is known to cause financial loss if mishandled."""

import asyncio
import itertools
import json
from copy import replace

import pytest

from ledgerhook.processor.money_movement.inbox.poll_triggers import (
    MAX_IMMEDIATE_TRIGGERS_PER_MINUTE,
)
from tests.fakes import tbank
from tests.fakes.base import Fault
from tests.providers.provider_harness import modify_delivery

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.mark.parametrize(
    ("provider_type", "is_reversed"), [("yookassa", False), ("tbank", False), ("tbank", True)]
)
async def test_authorization_and_capture_are_both_recorded_and_credit_once(
    provider_harness_factory, provider_type, is_reversed
):
    provider_harness = await provider_harness_factory(provider_type)
    payment = await provider_harness.create_checkout()
    authorization_webhooks = provider_harness.fake.authorize_checkout(payment["checkout_url"])
    if not is_reversed:
        await provider_harness.deliver_webhooks(*authorization_webhooks)
        assert (await provider_harness.app.reload_resource(payment))["status"] == "authorized"
        assert await provider_harness.get_clearing_minor() == 0
    await provider_harness.deliver_webhooks(
        provider_harness.fake.pay_checkout(payment["checkout_url"])[0], *authorization_webhooks
    )
    assert sorted(await provider_harness.list_payment_event_types(payment)) == [
        "authorized",
        "created",
        "paid",
    ]
    assert await provider_harness.get_clearing_minor() == 1000


async def test_crypto_pay_is_keyed_by_invoice_and_records_paid_asset(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("cryptopay", fee_bps=300)
    first_payment, _ = (
        await provider_harness.create_paid_payment(1250),
        await provider_harness.create_paid_payment(700),
    )
    provider_harness.fake.update_id += 1
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.emit_payment_webhooks(
            provider_harness.fake.payments[first_payment["provider_reference"]]
        )
    )
    assert len(await provider_harness.list_webhooks()) == 2
    assert await provider_harness.get_clearing_minor() == 1950 - 37 - 21
    asset_details = {"paid_asset": "USDT", "paid_amount": "25.00"}
    assert first_payment["details"] == asset_details | {"fee_asset": "USDT", "fee_amount": "0.74"}


async def test_a_stars_link_paid_twice_settles_once_and_each_charge_is_refundable(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("telegram_stars")
    payment = await provider_harness.create_checkout(25)
    for _ in range(2):
        provider_harness.fake.update_ids = itertools.count(1)
        await provider_harness.deliver_webhooks(
            *provider_harness.fake.pay_checkout(payment["checkout_url"])
        )
    charges = await provider_harness.app.list_resources(f"/payments?order_id={payment['order_id']}")
    assert [charge["classification"] for charge in charges] == ["double_payment", "paid"]
    assert await provider_harness.get_clearing_minor() == 50
    for charge in charges:
        await provider_harness.create_refund(charge)
    await provider_harness.drain_queues()
    assert (
        await provider_harness.get_clearing_minor()
        == provider_harness.fake.get_balance_minor()
        == 0
    )


async def test_stars_pre_checkout_response_is_inline_and_chat_is_not_stored(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("telegram_stars")
    payment = await provider_harness.create_checkout(25)
    query = provider_harness.fake.emit_pre_checkout_query(payment["checkout_url"])
    mismatched_query = provider_harness.fake.emit_pre_checkout_query(payment["checkout_url"], 24)
    responses = [
        json.loads(await provider_harness.get_webhook_response(delivery))
        for delivery in (query, query, mismatched_query)
    ]
    assert [response["ok"] for response in responses] == [True, True, False]
    assert responses[0]["method"] == "answerPreCheckoutQuery"
    assert (
        responses[0]["pre_checkout_query_id"] == json.loads(query.body)["pre_checkout_query"]["id"]
    )

    await provider_harness.app.post(f"/orders/{payment['order_id']}/cancel")
    assert (
        "no longer open"
        in json.loads(await provider_harness.get_webhook_response(query))["error_message"]
    )
    await provider_harness.deliver_webhooks(
        provider_harness.fake.emit_chat_message("my address is 1 Example Street")
    )
    assert (
        await provider_harness.list_webhooks(),
        await provider_harness.get_clearing_minor(),
    ) == ([], 0)


async def test_long_stars_history_is_binary_searched_not_scanned(provider_harness_factory):
    provider_harness = await provider_harness_factory("telegram_stars")
    provider_harness.fake.transactions += [
        {"id": str(index), "amount": 1, "date": index} for index in range(25_050)
    ]
    payment = await provider_harness.create_checkout(25)
    provider_harness.fake.pay_checkout(payment["checkout_url"])
    assert (await provider_harness.app.post(f"/payments/{payment['id']}/reconcile"))[
        "status"
    ] == "succeeded"
    assert provider_harness.fake.call_counts["list_payments"] < 20


@pytest.mark.parametrize(
    ("provider_type", "currency", "amount_minor", "refund_minor", "expected_wire_amounts"),
    [
        ("stripe", "JPY", 700, 300, (700, 300)),
        ("stripe", "KWD", 1250, 250, (1250, 250)),
        ("stripe", "ISK", 700, 300, (70_000, 30_000)),
        ("adyen", "JPY", 700, 300, (700, 300)),
        ("adyen", "KWD", 1250, 250, (1250, 250)),
        ("adyen", "IDR", 70_000, 30_000, (700, 300)),
        ("telegram_stars", "XTR", 25, 25, (25, 25)),
        ("yookassa", "RUB", 1999, 820, (1999, 820)),
    ],
)
async def test_amounts_are_converted_to_provider_units(
    provider_harness_factory,
    provider_type,
    currency,
    amount_minor,
    refund_minor,
    expected_wire_amounts,
):
    provider_harness = await provider_harness_factory(provider_type)
    payment = await provider_harness.create_paid_payment(amount_minor, currency=currency)
    await provider_harness.create_refund(payment, refund_minor)
    await provider_harness.drain_queues()
    await provider_harness.deliver_new_webhooks()
    [refund] = provider_harness.fake.refunds.values()
    assert (refund.payment.amount_minor, refund.amount_minor) == expected_wire_amounts
    assert await provider_harness.get_clearing_minor(currency) == amount_minor - refund_minor


async def test_unsupported_currency_is_rejected_before_any_provider_call(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("tbank")
    order = await provider_harness.create_order(currency="EUR")
    path, body = f"/orders/{order['id']}/payments", {"provider": provider_harness.name}
    assert (await provider_harness.app.post(path, body, expected_status=422))[
        "code"
    ] == "currency_not_supported"
    assert not provider_harness.fake.call_counts


@pytest.mark.parametrize("provider_type", ["yookassa", "cryptopay"])
@pytest.mark.parametrize(
    ("amount_text", "expected_reason"),
    [("NaN", "not a decimal"), ("-1", "not a decimal"), ("1.005", "more decimals")],
)
async def test_invalid_amount_is_dead_lettered_and_never_rounded(
    provider_harness_factory, monkeypatch, provider_type, amount_text, expected_reason
):
    provider_harness = await provider_harness_factory(provider_type)
    payment = await provider_harness.create_checkout(100, "RUB")
    monkeypatch.setattr(f"tests.fakes.{provider_type}.format_decimal", lambda _: amount_text)
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.pay_checkout(payment["checkout_url"])
    )
    [webhook] = await provider_harness.list_webhooks()
    assert webhook["status"] == "parked"
    assert expected_reason in webhook["reason"]
    assert await provider_harness.get_clearing_minor("RUB") == 0


async def test_forged_yookassa_success_neither_credits_nor_blocks_payment(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("yookassa")
    payment = await provider_harness.create_checkout()
    forged_payment = {"id": payment["provider_reference"], "status": "succeeded", "paid": True}
    forged_delivery = provider_harness.fake.emit_notification("payment", forged_payment)[0]
    await provider_harness.deliver_webhooks(
        replace(forged_delivery, signer=lambda _: {"X-Forwarded-For": "185.71.76.1"})
    )
    assert (
        await provider_harness.list_webhooks(),
        await provider_harness.get_clearing_minor(),
    ) == ([], 0)
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.pay_checkout(payment["checkout_url"])
    )
    assert await provider_harness.get_clearing_minor() == 1000


async def test_unsigned_webhooks_cause_bounded_jobs_and_api_calls(provider_harness_factory):
    provider_harness = await provider_harness_factory("yookassa")
    payment = await provider_harness.create_checkout()
    unknown_payment_webhooks = [
        provider_harness.fake.emit_notification("payment", {"id": str(index), "status": "x"})[0]
        for index in range(50)
    ]
    known_payment_webhooks = provider_harness.fake.emit_notification(
        "payment", {"id": payment["provider_reference"], "status": "x"}
    )
    await asyncio.gather(
        *(provider_harness.post_webhooks(delivery) for delivery in unknown_payment_webhooks)
    )
    await provider_harness.deliver_webhooks(*known_payment_webhooks * 20)
    assert provider_harness.fake.call_counts["get_payment"] == MAX_IMMEDIATE_TRIGGERS_PER_MINUTE
    assert (
        await provider_harness.app.count_rows(f"jobs WHERE lane = '{provider_harness.name}'") == 1
    )

    await provider_harness.deliver_webhooks(
        *provider_harness.fake.pay_checkout(payment["checkout_url"])
    )
    await provider_harness.drain_queues(seconds=31)
    assert await provider_harness.get_clearing_minor() == 1000


async def test_hanging_api_call_neither_blocks_nor_drops_concurrent_webhooks(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("yookassa")
    payment = await provider_harness.create_checkout()
    provider_harness.fake.inject_fault(Fault.HANG_AFTER, operation="get_payment")
    await provider_harness.post_webhooks(
        *provider_harness.fake.authorize_checkout(payment["checkout_url"])
    )
    drain_task = asyncio.create_task(provider_harness.drain_queues())
    async with asyncio.timeout(10):
        while not provider_harness.fake.call_counts["get_payment"]:
            await asyncio.sleep(0.01)
        await provider_harness.post_webhooks(
            *provider_harness.fake.pay_checkout(payment["checkout_url"])
        )
    provider_harness.fake.release_hung_requests()
    await drain_task
    assert await provider_harness.get_clearing_minor() == 1000


async def test_a_yookassa_payment_adopted_after_its_notification_is_fetched(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("yookassa")
    deliveries = provider_harness.fake.create_direct_payment(1000)
    await provider_harness.deliver_webhooks(*deliveries)
    await provider_harness.create_checkout(provider_reference=deliveries.id)
    await provider_harness.drain_queues()
    assert await provider_harness.get_clearing_minor() == 1000


async def test_tbank_notification_is_not_posted_without_api_confirmation(provider_harness_factory):
    provider_harness = await provider_harness_factory("tbank")
    payment = await provider_harness.create_checkout()
    premature_delivery = provider_harness.fake.emit_notification(
        provider_harness.fake.payments[payment["provider_reference"]], Status="CONFIRMED"
    )
    state = json.loads(premature_delivery.body)
    forged_delivery = modify_delivery(
        premature_delivery,
        lambda document: document.update(fetched={"state": state, "paid_minor": 1000}),
    )
    assert (
        tbank.compute_token(
            json.loads(forged_delivery.body), provider_harness.fake.credentials["password"]
        )
        == state["Token"]
    )
    assert await provider_harness.get_webhook_response(forged_delivery) == b"OK"
    await provider_harness.drain_queues()
    assert (
        provider_harness.fake.call_counts["get_payment"],
        await provider_harness.get_clearing_minor(),
    ) == (1, 0)
