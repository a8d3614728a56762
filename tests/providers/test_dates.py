"""A transaction's `occurred_at` is the provider's time, however late the report arrives."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.fakes.records import format_iso_timestamp, get_unix_time
from tests.providers.provider_harness import modify_delivery

pytestmark = pytest.mark.asyncio(loop_scope="module")

DAY_SECONDS = 86400


async def get_transaction_ages(provider_harness, payment):
    """Return the age in days of each of the order's transactions, by type."""
    path, now = f"/orders/{payment['order_id']}/transactions", datetime.now(UTC)
    return {
        transaction["type"]: round(
            (now - datetime.fromisoformat(transaction["occurred_at"])) / timedelta(days=1)
        )
        for transaction in await provider_harness.app.list_resources(path)
    }


@pytest.mark.parametrize("provider_type", ["stripe", "yookassa"])
async def test_fetched_payment_and_refund_have_their_own_times(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type)
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    reference = fake.pay_checkout(payment["checkout_url"]).id
    fake.payments[reference].created_at -= 10 * DAY_SECONDS
    fake.refunds[fake.create_dashboard_refund(reference, 100).id].created_at -= 7 * DAY_SECONDS
    await provider_harness.app.post(f"/payments/{payment['id']}/reconcile")
    await provider_harness.drain_queues(seconds=2)
    assert await get_transaction_ages(provider_harness, payment) == {"payment": 10, "refund": 7}


async def test_fetched_stripe_objects_have_the_time_at_which_money_moved(
    provider_harness_factory, monkeypatch
):
    def set_age(builder_name, days):
        build_object, created = getattr(fake, builder_name), get_unix_time() - days * DAY_SECONDS
        monkeypatch.setattr(
            fake, builder_name, lambda *arguments: build_object(*arguments) | {"created": created}
        )

    provider_harness = await provider_harness_factory("stripe")
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    reference = fake.pay_checkout(payment["checkout_url"]).id
    fake.withdraw_dispute_funds(fake.open_dispute(reference).id, fee_minor=1500)
    set_age("build_intent", 12)
    set_age("build_charge", 10)
    set_age("build_dispute", 5)
    set_age("build_balance_transaction", 3)
    await provider_harness.app.post(f"/payments/{payment['id']}/reconcile")
    await provider_harness.drain_queues(seconds=2)
    expected_ages = {"payment": 10, "dispute": 3, "fee": 3}
    assert await get_transaction_ages(provider_harness, payment) == expected_ages


async def test_redelivered_adyen_items_have_their_event_dates(provider_harness_factory):
    def set_event_date(document):
        item = document["notificationItems"][0]["NotificationRequestItem"]
        item["eventDate"] = format_iso_timestamp(get_unix_time() - 10 * DAY_SECONDS)

    provider_harness = await provider_harness_factory("adyen")
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    reference = fake.pay_checkout(payment["checkout_url"]).id
    fake.create_dashboard_refund(reference, 100)
    fake.withdraw_dispute_funds(fake.open_dispute(reference, 200).id)
    await provider_harness.deliver_webhooks(
        *(modify_delivery(delivery, set_event_date) for delivery in fake.take_deliveries())
    )
    expected_ages = {"payment": 10, "refund": 10, "dispute": 10}
    assert await get_transaction_ages(provider_harness, payment) == expected_ages


async def test_undated_webhook_has_the_time_of_its_receipt(provider_harness_factory):
    provider_harness = await provider_harness_factory("standard")
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    reference = fake.pay_checkout(payment["checkout_url"]).id
    fake.create_dashboard_refund(reference, 100)
    fake.withdraw_dispute_funds(fake.open_dispute(reference, 200).id)
    await provider_harness.post_webhooks(*fake.take_deliveries())
    await provider_harness.drain_queues(days=3)
    expected_ages = {"payment": 0, "refund": 0, "dispute": 0}
    assert await get_transaction_ages(provider_harness, payment) == expected_ages
