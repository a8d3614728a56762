"""Behaviour specific to Adyen."""

import pytest

from tests.providers.provider_harness import modify_delivery

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_every_adyen_notification_item_is_authenticated_and_posted(provider_harness_factory):
    provider_harness = await provider_harness_factory("adyen")
    payment_ids = [
        provider_harness.fake.pay_checkout(
            (await provider_harness.create_checkout())["checkout_url"]
        ).id
        for _ in range(2)
    ]
    items = [
        provider_harness.fake.build_notification_item(
            "AUTHORISATION", *[provider_harness.fake.payments[payment_id]] * 2
        )
        for payment_id in payment_ids
    ]
    await provider_harness.post_webhooks(
        *provider_harness.fake.emit_notification(items[0], items[1] | {"success": "false"}),
        expected_status=401,
    )
    assert await provider_harness.list_webhooks() == []
    assert (
        await provider_harness.get_webhook_response(
            *provider_harness.fake.emit_notification(*items)
        )
        == b"[accepted]"
    )
    await provider_harness.drain_queues()
    assert await provider_harness.get_clearing_minor() == 2000


async def test_adyen_failed_refund_and_second_chargeback_reverse_earlier_postings(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("adyen")
    payment = await provider_harness.create_paid_payment()
    await provider_harness.create_refund(payment, 400)
    await provider_harness.drain_queues()
    await provider_harness.deliver_new_webhooks()
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.fail_refund(*provider_harness.fake.refunds)
    )
    assert await provider_harness.get_clearing_minor() == 1000

    dispute = provider_harness.fake.disputes[
        provider_harness.fake.open_dispute(payment["provider_reference"]).id
    ]
    for code, expected_minor in (
        ("CHARGEBACK", 0),
        ("CHARGEBACK_REVERSED", 1000),
        ("SECOND_CHARGEBACK", 0),
    ):
        await provider_harness.deliver_webhooks(
            *provider_harness.fake.emit_notification(
                provider_harness.fake.build_notification_item(code, dispute, dispute.payment)
            )
        )
        assert await provider_harness.get_clearing_minor() == expected_minor
    assert (await provider_harness.app.reload_resource(payment))["disputes"][0]["status"] == "lost"


async def test_adyen_authorisation_is_not_posted_until_manual_capture(provider_harness_factory):
    provider_harness = await (await provider_harness_factory("adyen")).configure_provider(
        capture="Manual"
    )
    payment = await provider_harness.create_checkout()
    authorization_webhooks = provider_harness.fake.pay_checkout(payment["checkout_url"])
    await provider_harness.deliver_webhooks(*authorization_webhooks)
    assert (await provider_harness.app.reload_resource(payment))["status"] == "authorized"
    overrides = {"pspReference": "CAPTURE1", "originalReference": authorization_webhooks.id}
    capture = provider_harness.fake.build_notification_item(
        "CAPTURE", *[provider_harness.fake.payments[authorization_webhooks.id]] * 2, **overrides
    )
    await provider_harness.deliver_webhooks(*provider_harness.fake.emit_notification(capture))
    assert (await provider_harness.app.reload_resource(payment))[
        "provider_reference"
    ] == authorization_webhooks.id
    assert await provider_harness.get_clearing_minor() == 1000


async def test_adyen_additional_capture_opens_one_case(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("adyen")
    await provider_harness.configure_provider(capture="manual")
    app, fake = provider_harness.app, provider_harness.fake
    payment = await provider_harness.create_checkout()
    reference = fake.pay_checkout(payment["checkout_url"], 500).id
    for capture_reference in ("CAPTURE1", "CAPTURE2"):
        overrides = {"pspReference": capture_reference, "originalReference": reference}
        item = fake.build_notification_item("CAPTURE", *[fake.payments[reference]] * 2, **overrides)
        await provider_harness.post_webhooks(*fake.emit_notification(item))
    await provider_harness.drain_queues()
    for webhook in await provider_harness.list_webhooks():
        await app.post(f"/webhooks/{webhook['id']}/replay")
    await provider_harness.drain_queues()

    (case,) = await app.list_resources("/cases?type=additional_capture")
    assert (case["payment_id"], case["evidence"]["captured_minor"]) == (payment["id"], 500)


async def test_adyen_events_of_another_mode_or_account_credit_nothing(provider_harness_factory):
    provider_harness = await provider_harness_factory("adyen")
    [authentic_delivery] = deliveries = provider_harness.fake.pay_checkout(
        (await provider_harness.create_checkout())["checkout_url"]
    )
    record = provider_harness.fake.payments[deliveries.id]
    overrides = {"merchantAccountCode": "OtherShop", "pspReference": "PSP1"}
    await provider_harness.deliver_webhooks(
        modify_delivery(authentic_delivery, lambda document: document.update(live="true")),
        *provider_harness.fake.emit_notification(
            provider_harness.fake.build_notification_item(
                "AUTHORISATION", record, record, **overrides
            )
        ),
    )
    assert [webhook["reason"] for webhook in await provider_harness.list_webhooks()] == [
        "other_account",
        "other_mode",
    ]
    await provider_harness.deliver_webhooks(authentic_delivery)
    assert await provider_harness.get_clearing_minor() == 1000


@pytest.mark.parametrize("step", [1, -1])
async def test_adyen_reversal_with_only_payment_reference_merges_into_dispute(
    provider_harness_factory, step
):
    provider_harness = await provider_harness_factory("adyen")
    payment = await provider_harness.create_paid_payment()
    charge = provider_harness.fake.payments[payment["provider_reference"]]
    dispute = provider_harness.fake.disputes[provider_harness.fake.open_dispute(charge.id).id]
    items = [
        provider_harness.fake.build_notification_item("CHARGEBACK", dispute, charge),
        provider_harness.fake.build_notification_item("CHARGEBACK_REVERSED", charge, charge),
    ]
    for item in items[::step]:
        await provider_harness.deliver_webhooks(*provider_harness.fake.emit_notification(item))
    assert await provider_harness.get_clearing_minor() == 1000
    [stored_dispute] = (await provider_harness.app.reload_resource(payment))["disputes"]
    assert stored_dispute["provider_reference"] == dispute.id


async def test_adyen_zero_amount_authorisation_is_ignored(provider_harness_factory):
    provider_harness = await provider_harness_factory("adyen")
    await provider_harness.deliver_webhooks(*provider_harness.fake.create_direct_payment(0))
    assert [webhook["status"] for webhook in await provider_harness.list_webhooks()] == ["ignored"]
