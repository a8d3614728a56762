"""The ledger holds the fee that the provider last reported, and each fee shows its currency."""

import json
from datetime import timedelta
from itertools import permutations

import pytest

from ledgerhook.processor.money_movement.payments.backfill import backfill_events
from ledgerhook.processor.providers.registry import get_adapter
from tests.fakes.records import format_iso_timestamp, get_unix_time
from tests.providers.provider_harness import modify_delivery

pytestmark = pytest.mark.asyncio(loop_scope="module")

START_TIME = get_unix_time() - 3600


async def get_posted_fees(provider_harness):
    rows = await provider_harness.app.execute_sql(
        "SELECT fee.currency, sum(fee.amount_minor) FROM ledger_entries fee"
        " JOIN ledger_entries clearing USING (transaction_id, currency)"
        " WHERE fee.account_type = 'fees' AND clearing.account_name = $1 GROUP BY 1",
        provider_harness.name,
    )
    return {currency: total_minor for currency, total_minor in rows if total_minor}


class GatewaySubject:
    """A payment or a dispute at a `standard` gateway, whose fee a test reports."""

    @classmethod
    async def create_subject(cls, provider_harness_factory, subject_type):
        self = cls()
        self.provider_harness = await provider_harness_factory("standard")
        self.subject_type, fake = subject_type, self.provider_harness.fake
        self.payment = await self.provider_harness.create_checkout()
        deliveries = fake.pay_checkout(self.payment["checkout_url"])
        self.emit_webhooks = lambda: fake.emit_payment_webhooks(fake.payments[deliveries.id])
        if subject_type == "dispute":
            await self.provider_harness.deliver_webhooks(*deliveries)
            dispute = fake.disputes[fake.open_dispute(deliveries.id).id]
            self.emit_webhooks = lambda: fake.emit_dispute_webhooks(dispute, "updated")
        return self

    async def report_fee(self, offset_seconds, fee_minor, fee_currency=None):
        def set_fee(event):
            if offset_seconds is not None:
                event["timestamp"] = format_iso_timestamp(START_TIME + offset_seconds)
            event["data"] |= {"fee_minor": fee_minor, "fee_currency": fee_currency}

        await self.provider_harness.deliver_webhooks(
            modify_delivery(*self.emit_webhooks(), set_fee)
        )

    async def assert_fee(self, fee_minor, currency):
        view, field = await self.provider_harness.app.reload_resource(self.payment), "fee_minor"
        if self.subject_type == "dispute":
            [view], field = view["disputes"], "net_fee_minor"
        assert (view[field], view["fee_currency"]) == (fee_minor, currency)
        expected_fees = {currency: fee_minor} if fee_minor else {}
        assert await get_posted_fees(self.provider_harness) == expected_fees


@pytest.mark.parametrize("subject_type", ["payment", "dispute"])
async def test_latest_fee_is_posted_in_any_order_of_arrival(provider_harness_factory, subject_type):
    for reports in permutations([(1, 55, "USD"), (2, 80, "EUR"), (3, 55, "usd")]):
        subject = await GatewaySubject.create_subject(provider_harness_factory, subject_type)
        for report in reports:
            await subject.report_fee(*report)
        await subject.assert_fee(55, "USD")


@pytest.mark.parametrize("subject_type", ["payment", "dispute"])
async def test_zero_removes_a_fee_and_an_omitted_fee_keeps_it(
    provider_harness_factory, subject_type
):
    subject = await GatewaySubject.create_subject(provider_harness_factory, subject_type)
    for offset_seconds, (fee_minor, expected_fee) in enumerate(
        [(55, (55, "EUR")), (None, (55, "EUR")), (0, (0, None)), (30, (30, "EUR"))]
    ):
        await subject.report_fee(offset_seconds, fee_minor)
        await subject.assert_fee(*expected_fee)


@pytest.mark.parametrize("offset_seconds", [None, 1], ids=["undated", "same_timestamp"])
async def test_replay_does_not_undo_a_later_received_correction(
    provider_harness_factory, offset_seconds
):
    subject = await GatewaySubject.create_subject(provider_harness_factory, "payment")
    for fee_minor in (80, 55):
        await subject.report_fee(offset_seconds, fee_minor)
    *_, first_webhook = await subject.provider_harness.list_webhooks()
    await subject.provider_harness.app.post(f"/webhooks/{first_webhook['id']}/replay")
    await subject.provider_harness.drain_queues()
    await subject.assert_fee(55, "EUR")


@pytest.mark.parametrize(
    ("subject_type", "table"), [("payment", "payment_intents"), ("dispute", "disputes")]
)
async def test_fee_posted_by_the_release_shows_its_currency_and_is_corrected(
    provider_harness_factory, subject_type, table
):
    subject = await GatewaySubject.create_subject(provider_harness_factory, subject_type)
    await subject.report_fee(2, 55, "USD")
    await subject.provider_harness.app.execute_sql(
        f"UPDATE {table} SET fee_currency = NULL, fee_reported_at = NULL WHERE customer_id = $1",
        subject.provider_harness.name,
    )
    await subject.assert_fee(55, "USD")
    await subject.report_fee(1, 99, "USD")
    await subject.assert_fee(55, "USD")
    await subject.report_fee(3, 40, "USD")
    await subject.assert_fee(40, "USD")


@pytest.mark.parametrize("provider_type", ["stripe", "yookassa", "cryptopay"])
async def test_fetched_fee_is_corrected_in_either_direction(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type)
    if provider_type == "stripe":
        await provider_harness.configure_provider(book_fees=True)
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    fake_payment = fake.payments[fake.pay_checkout(payment["checkout_url"]).id]
    for fake_payment.fee_minor in (55, 80, 80, 55, 80, 20):
        view = await provider_harness.app.post(f"/payments/{payment['id']}/reconcile")
        assert view["fee_minor"] == fake_payment.fee_minor
        assert await get_posted_fees(provider_harness) == {fake.currency: fake_payment.fee_minor}


@pytest.mark.parametrize("provider_type", ["yookassa", "cryptopay"])
async def test_listed_fee_can_return_to_an_earlier_value(provider_harness_factory, provider_type):
    provider_harness = await provider_harness_factory(provider_type)
    app, fake = provider_harness.app, provider_harness.fake
    payment = await provider_harness.create_checkout()
    fake_payment = fake.payments[fake.pay_checkout(payment["checkout_url"]).id]
    adapter = await app.db.read_snapshot(lambda uow: get_adapter(uow, provider_harness.name))
    for fake_payment.fee_minor in (55, 80, 55, 80):
        await backfill_events(app.services, adapter, app.db.clock() - timedelta(hours=1))
        assert await get_posted_fees(provider_harness) == {fake.currency: fake_payment.fee_minor}


async def test_foreign_fee_has_its_currency_in_lists_and_events(provider_harness_factory):
    provider_harness = await provider_harness_factory("stripe", fee_bps=550)
    await provider_harness.configure_provider(book_fees=True)
    app, fake = provider_harness.app, provider_harness.fake
    fake.balance_currency = "EUR"
    payment = await provider_harness.create_checkout(2000, "USD")
    reference = fake.pay_checkout(payment["checkout_url"], 1000).id
    fake.withdraw_dispute_funds(fake.open_dispute(reference).id, fee_minor=1500)
    await app.post(f"/payments/{payment['id']}/reconcile")
    await provider_harness.drain_queues(seconds=2)

    events = await app.execute_sql(
        "SELECT data FROM events WHERE type IN ('payment.unapplied', 'dispute.opened')"
        " AND data::jsonb->>'order_id' = $1 ORDER BY type DESC",
        payment["order_id"],
    )
    views = [
        *(json.loads(data) for (data,) in events),
        *(await app.get(f"/orders/{payment['order_id']}"))["payments"],
        *await app.list_resources(f"/payments?order_id={payment['order_id']}"),
        *await app.list_resources(f"/disputes?payment_id={payment['id']}"),
    ]
    assert [
        (view["currency"], view.get("fee_minor") or view["net_fee_minor"], view["fee_currency"])
        for view in views
    ] == [("USD", fee_minor, "EUR") for fee_minor in (55, 1500, 55, 55, 1500)]
