"""After a restore, with no operator step, nothing is sent twice and the ledger is recovered."""

from contextlib import AsyncExitStack

import pytest

from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.operations.installation.heartbeat import Heartbeat
from ledgerhook.processor.providers.calls import UnknownOutcomeError
from tests.commerce.support import buy_plan, enable_renewal, get_remaining_days, put_plan
from tests.fakes.adyen import FakeAdyen
from tests.fakes.base import Fault
from tests.fakes.records import format_iso_timestamp, get_unix_time
from tests.fakes.standard import FakeStandard
from tests.fakes.stripe import FakeStripe
from tests.fakes.tbank import FakeTBank
from tests.fakes.yookassa import FakeYooKassa
from tests.harness import open_harness
from tests.money_movement.support import create_refund, list_open_cases
from tests.operations.support import copy_settings, run_postgres_tool
from tests.providers.provider_harness import modify_delivery

FAKES = {
    fake.provider_type: fake
    for fake in (FakeStripe, FakeYooKassa, FakeTBank, FakeAdyen, FakeStandard)
}
FOR_EACH_TABLE = """DO $$ DECLARE name text; BEGIN
    SET LOCAL session_replication_role = replica;
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public'
                AND tablename <> 'snapshot' LOOP
        EXECUTE format('{}', name);
    END LOOP; END $$"""
MARKER_CHANGES = {
    "copy": "object_ids = 'other'",
    "restart": "server_started_at = '2020-01-01'",
    "idle": "seen_at = seen_at - interval '9 hours'",
    "undetected": "id = 1",
}


async def create_snapshot(harness):
    await harness.execute_sql("CREATE TABLE public.snapshot (name text, data jsonb)")
    await harness.execute_sql(
        FOR_EACH_TABLE.format("INSERT INTO snapshot SELECT %1$L, to_jsonb(t) FROM %1$I t")
    )


async def restore_snapshot(harness, change="copy"):
    """Put the snapshot's rows back, and alter the marker as a restore of that type would."""
    statement = (
        "DELETE FROM %1$I; INSERT INTO %1$I OVERRIDING SYSTEM VALUE SELECT r.* FROM snapshot s,"
        " jsonb_populate_record(NULL::%1$I, s.data) r WHERE s.name = %1$L"
    )
    await harness.execute_sql(FOR_EACH_TABLE.format(statement))
    await change_marker(harness, change)


async def change_marker(harness, change):
    await harness.execute_sql(f"UPDATE database_marker SET {MARKER_CHANGES[change]}")


async def run_workers(harness):
    await harness.drain_queues()
    for _ in range(2):  # what the first recovery finds can confirm the restore
        await harness.run_maintenance_tasks("recover_after_restore")
    for _ in range(2):
        harness.advance_clock(seconds=3)
        await harness.drain_queues()


@pytest.fixture
async def add_provider(harness):
    async with AsyncExitStack() as stack:

        async def add_fake(name):
            fake = await stack.enter_async_context(FAKES[name]())
            await harness.put(f"/providers/{name}", fake.config)
            return fake

        yield add_fake


async def create_paid_payment(harness, fake):
    order = await harness.create_order(1000, currency=fake.currency)
    return await harness.pay_order(fake, order, provider=fake.provider_type)


async def save_card(harness, fake, order):
    name = fake.provider_type
    await harness.post(f"/providers/{name}/check")
    await harness.post("/customers/ann/consents", {"provider": name, "terms": "Terms"})
    payment = await harness.create_checkout(order, name, save_method=True)
    deliveries = reversed(fake.pay_checkout(payment["checkout_url"]))
    await harness.deliver_webhooks(*deliveries, provider=name)
    return payment


async def request_refund(harness, path, amount_minor=400, key="refund-1"):
    body = {"reason": "a test", "amount_minor": amount_minor}
    return await harness.post(f"{path}/refunds", body, idempotency_key=key)


async def assert_ledger_matches(harness, fake, expected_minor):
    clearing_minor = (await harness.get_balances(fake.currency)).get("provider_clearing", 0)
    assert (clearing_minor, fake.get_balance_minor()) == (expected_minor, expected_minor)


def create_foreign_payment(stripe, payment_id=None):
    """Pay 500 to another system on the same account, and return the webhooks."""
    metadata = {"metadata[ledgerhook_payment_id]": payment_id or generate_id("pay")}
    return stripe.set_payment_status(stripe.add_payment(500, "EUR", metadata), "succeeded")


async def list_case_types(harness):
    return sorted(case["type"] for case in await list_open_cases(harness))


async def test_restored_dump_is_recovered_without_an_operator(harness, stripe, tmp_path, databases):
    dump_path = tmp_path / "ledgerhook.dump"
    await harness.put("/case-policies/underpayment", {"policy": "refund"})
    payment = await save_card(harness, stripe, await harness.create_order(1000))
    await create_refund(harness, payment, 100)
    await harness.create_checkout(await harness.create_order(700), off_session=True)
    underpaid_payment = await harness.create_checkout(await harness.create_order(500))
    unpaid_order = await harness.create_order(500)
    await run_postgres_tool("pg_dump", harness.db.settings, "--format=custom", "--file", dump_path)

    stripe.pay_checkout(underpaid_payment["checkout_url"], 400)
    await harness.pay_order(stripe, unpaid_order)
    await create_refund(harness, payment, 200)
    await harness.deliver_webhooks(*stripe.take_deliveries())
    expected_balances = await harness.get_balances()
    stripe.clear_idempotency_keys()

    _, empty_settings = await databases.create_database()
    database_url = empty_settings.database_url.get_secret_value()
    settings = copy_settings(harness.db.settings, database_url=database_url)
    await run_postgres_tool("pg_restore", settings, "--no-owner", "--single-transaction", dump_path)
    async with open_harness(settings) as restored:
        await restored.drain_queues()
        assert (await restored.get("/status"))["held_providers"] == ["stripe"]
        await run_workers(restored)

        assert (stripe.call_counts["refund"], stripe.call_counts["charge"]) == (3, 1)
        assert await restored.get_balances() == expected_balances
        assert (await restored.reload_resource(unpaid_order))["state"] == "paid"
        assert (await restored.get("/status"))["held_providers"] == []
        assert await list_open_cases(restored) == await restored.verify_ledger() == []


@pytest.mark.parametrize(
    ("name", "change", "is_repeated_first"),
    [
        ("stripe", "copy", False),
        ("stripe", "restart", True),
        ("yookassa", "idle", False),
        ("tbank", "copy", False),
        ("tbank", "restart", True),
    ],
)
async def test_repeated_refund_request_is_paid_once(
    harness, add_provider, name, change, is_repeated_first
):
    fake = await add_provider(name)
    path = f"/payments/{(await create_paid_payment(harness, fake))['id']}"
    await create_snapshot(harness)
    lost_refund = await request_refund(harness, path)
    await harness.drain_queues()
    fake.clear_idempotency_keys()
    await restore_snapshot(harness, change)

    if not is_repeated_first:
        await run_workers(harness)
    refund = await request_refund(harness, path)
    await run_workers(harness)
    await assert_ledger_matches(harness, fake, 600)
    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert is_repeated_first or name == "tbank" or refund["id"] == lost_refund["id"]

    await request_refund(harness, path, key="refund-2")
    await harness.drain_queues()
    await assert_ledger_matches(harness, fake, 200)


@pytest.mark.parametrize("name", ["stripe", "standard", "adyen"])
async def test_refund_has_the_same_provider_key_after_an_undetected_restore(
    harness, add_provider, name
):
    fake = await add_provider(name)
    path = f"/payments/{(await create_paid_payment(harness, fake))['id']}"
    await create_snapshot(harness)
    await request_refund(harness, path)
    await harness.drain_queues()
    await restore_snapshot(harness, "undetected")
    refund = await request_refund(harness, path)
    await run_workers(harness)

    assert [(await harness.reload_resource(refund))["provider_reference"]] == list(fake.refunds)


async def test_repeated_order_refund_restores_its_wallet_part(harness, stripe):
    await harness.credit_wallet(300)
    order = await harness.create_order(1000)
    await harness.pay_order(stripe, order)
    await create_snapshot(harness)
    await request_refund(harness, f"/orders/{order['id']}", 900)
    await harness.drain_queues()
    await restore_snapshot(harness)
    await run_workers(harness)

    refunds = (await request_refund(harness, f"/orders/{order['id']}", 900))["data"]
    assert [refund["amount_minor"] for refund in refunds] == [700, 200]
    assert (await harness.reload_resource(order))["refunded_minor"] == 900


async def test_refund_in_the_backup_is_looked_up_before_its_first_send(harness, add_provider):
    fake = await add_provider("standard")
    await create_refund(harness, await create_paid_payment(harness, fake), 400)
    await create_snapshot(harness)
    await harness.drain_queues()
    fake.clear_idempotency_keys()
    await restore_snapshot(harness, "restart")
    await run_workers(harness)

    await assert_ledger_matches(harness, fake, 600)


@pytest.mark.parametrize("is_in_backup", [True, False])
async def test_refund_that_cannot_be_looked_up_becomes_a_case(harness, add_provider, is_in_backup):
    fake = await add_provider("adyen")
    path = f"/payments/{(await create_paid_payment(harness, fake))['id']}"
    if is_in_backup:
        await request_refund(harness, path)
    await change_marker(harness, "copy")
    await run_workers(harness)
    if not is_in_backup:
        harness.advance_clock(days=7)
        await request_refund(harness, path)
        await harness.drain_queues()

    assert await list_case_types(harness) == ["refund_unresolved", "restore_review"]
    assert not fake.refunds
    (case,) = await harness.list_resources("/cases?type=refund_unresolved")
    await harness.post(f"/cases/{case['id']}/resolve", {"action": "retry", "note": "not paid"})
    await harness.drain_queues()
    assert len(fake.refunds) == 1


@pytest.mark.parametrize(
    ("wallet_minor", "history", "expected_cases"),
    [(0, "new", []), (300, "new", ["underpayment"]), (0, "legacy", []), (0, "shared", [])],
)
async def test_lost_renewal_is_adopted_and_not_charged_again(
    harness, stripe, wallet_minor, history, expected_cases
):
    await put_plan(harness)
    order = await buy_plan(harness)
    await save_card(harness, stripe, order)
    await enable_renewal(harness, order, provider="stripe")
    harness.advance_clock(days=28)
    foreign_minor = 0
    if history == "shared":
        foreign_minor = 500
        await harness.deliver_webhooks(*create_foreign_payment(stripe))
    await create_snapshot(harness)
    if history == "legacy":
        ((method, customer),) = stripe.saved_methods.items()
        form = {"amount": 1000, "currency": "eur", "customer": customer, "payment_method": method}
        stripe.handle_charge(form | {"metadata[ledgerhook_payment_id]": generate_id("pay")})
    else:
        if wallet_minor:
            await harness.credit_wallet(wallet_minor)
        await harness.run_maintenance_tasks("renew_subscriptions")
        await harness.drain_queues()
    stripe.clear_idempotency_keys()
    await restore_snapshot(harness, "restart")
    if history == "legacy":
        await harness.execute_sql("UPDATE database_marker SET upgraded_at = now()")
    await harness.run_maintenance_tasks("renew_subscriptions")
    await run_workers(harness)

    assert (await harness.get_balances())["provider_clearing"] == 2000 - wallet_minor
    assert stripe.get_balance_minor() == 2000 - wallet_minor + foreign_minor
    assert await list_case_types(harness) == expected_cases
    assert await get_remaining_days(harness) == (2 if wallet_minor else 32)


@pytest.mark.parametrize(("name", "change"), [("yookassa", "copy"), ("stripe", "undetected")])
async def test_order_created_again_under_its_key_is_charged_once(
    harness, add_provider, name, change
):
    fake = await add_provider(name)
    await save_card(harness, fake, await harness.create_order(1000, currency=fake.currency))
    await create_snapshot(harness)

    async def create_and_charge_order():
        body = {"customer_id": "ann", "operation": "goods", "subtotal_minor": 700}
        body["currency"] = fake.currency
        order = await harness.post("/orders", body, idempotency_key="order-1")
        await harness.create_checkout(order, name, off_session=True)
        await run_workers(harness)
        return order

    await create_and_charge_order()
    if change == "copy":
        fake.clear_idempotency_keys()
    await restore_snapshot(harness, change)
    order = await create_and_charge_order()

    await assert_ledger_matches(harness, fake, 1700)
    assert (await harness.reload_resource(order))["state"] == "paid"
    assert await list_case_types(harness) == []


async def test_lost_payment_is_unapplied_under_a_case_until_an_order_adopts_it(harness, stripe):
    await create_snapshot(harness)
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    reference = payment["provider_reference"]
    await create_refund(harness, payment, 100)
    await harness.drain_queues()
    stripe.lose_dispute(stripe.open_dispute(reference, 200).id)
    stripe.create_direct_payment(50)  # by another system
    await restore_snapshot(harness)
    await run_workers(harness)
    harness.advance_clock(days=31)
    await harness.run_maintenance_tasks("purge_webhooks")

    assert await list_case_types(harness) == ["payment_lost", "payments_unmatched"]
    (case,) = await harness.list_resources("/cases?type=payment_lost")
    assert case["amount_minor"] == 700
    assert await harness.get_balances() == {"provider_clearing": 700, "unapplied": 700}
    assert await harness.verify_ledger() == []

    order = await harness.create_order(1000)
    await harness.create_checkout(order, provider_reference=reference)
    await harness.drain_queues()
    assert (await harness.reload_resource(case))["resolution"] == "adopted"
    assert (await harness.reload_resource(order))["refunded_minor"] == 100
    assert (await harness.get_balances())["provider_clearing"] == 700


async def test_fee_of_a_lost_payment_is_fetched(harness, stripe):
    stripe.fee_bps = 200
    await harness.put("/providers/stripe", stripe.config | {"settings": {"book_fees": True}})
    await create_snapshot(harness)
    await create_paid_payment(harness, stripe)
    await restore_snapshot(harness)
    await run_workers(harness)

    assert await harness.get_balances() == {"provider_clearing": 980, "fees": 20, "unapplied": 1000}


async def test_lost_payment_has_its_latest_fee_in_any_currency_until_it_is_adopted(
    harness, add_provider
):
    fake = await add_provider("standard")
    await create_snapshot(harness)
    payment = await create_paid_payment(harness, fake)
    reference = payment["provider_reference"]
    await restore_snapshot(harness)
    start_time = get_unix_time() - 3600

    async def report_fee(offset_seconds, fee_minor, fee_currency):
        def set_fee(event):
            event["timestamp"] = format_iso_timestamp(start_time + offset_seconds)
            event["data"] |= {"fee_minor": fee_minor, "fee_currency": fee_currency}

        (delivery,) = fake.emit_payment_webhooks(fake.payments[reference])
        await harness.deliver_webhooks(modify_delivery(delivery, set_fee), provider="standard")
        return [(await harness.get_balances(currency)).get("fees") for currency in ("EUR", "USD")]

    assert await report_fee(1, 80, "EUR") == [80, None]
    assert await report_fee(2, 60, "EUR") == [60, None]
    assert await report_fee(4, 55, "USD") == [None, 55]
    assert await report_fee(3, 99, "USD") == [None, 55]
    order = await harness.create_order(1000)
    await harness.create_checkout(order, "standard", provider_reference=reference)
    await harness.drain_queues()
    assert await harness.get_balances("USD") == {"fees": 55, "provider_clearing": -55}


@pytest.mark.parametrize("is_reported_first", [True, False])
async def test_undeliverable_order_is_refunded_once(harness, stripe, is_reported_first):
    await harness.credit_wallet(300)
    order = await harness.create_order(1000)
    await harness.pay_order(stripe, order)
    path = f"/fulfillments/{order['id']}/undeliverable"
    await create_snapshot(harness)
    await harness.post(path, {"reason": "out of stock"})
    await harness.drain_queues()
    stripe.clear_idempotency_keys()
    await restore_snapshot(harness)

    if not is_reported_first:
        await run_workers(harness)
    await harness.post(path, {"reason": "out of stock"})
    await run_workers(harness)
    assert (stripe.call_counts["refund"], await list_case_types(harness)) == (1, [])
    await assert_ledger_matches(harness, stripe, 0)
    assert (await harness.reload_resource(order))["state"] == "refunded"
    assert (await harness.get_wallet())["balance_minor"] == 300


async def test_open_payment_is_fetched_from_a_provider_without_a_list(harness, add_provider):
    fake = await add_provider("tbank")
    order = await harness.create_order(1000, currency="RUB")
    fake.pay_checkout((await harness.create_checkout(order, "tbank"))["checkout_url"])
    await change_marker(harness, "copy")
    await run_workers(harness)

    assert (await harness.reload_resource(order))["state"] == "paid"


async def test_refunds_without_a_lookup_keep_their_event_ids(harness, add_provider):
    fake = await add_provider("adyen")
    payment = await create_paid_payment(harness, fake)
    refund = await request_refund(harness, f"/payments/{payment['id']}")
    await create_snapshot(harness)
    await harness.drain_queues()
    dashboard_deliveries = fake.create_dashboard_refund(payment["provider_reference"], 100)
    await harness.deliver_webhooks(*fake.take_deliveries(), provider="adyen")
    lost_events = await harness.list_resources("/events?type=refund.succeeded")
    await restore_snapshot(harness)
    await run_workers(harness)

    await harness.post(f"/refunds/{refund['id']}/confirm", {"reason": "checked"})
    await harness.deliver_webhooks(*dashboard_deliveries, provider="adyen")
    events = await harness.list_resources("/events?type=refund.succeeded")
    assert [event["id"] for event in events] == [event["id"] for event in lost_events]
    assert len(events) == 2


async def test_refund_recovered_from_a_total_keeps_its_event_id(harness, add_provider):
    payment = await create_paid_payment(harness, await add_provider("tbank"))
    await create_snapshot(harness)
    await request_refund(harness, f"/payments/{payment['id']}")
    await harness.drain_queues()
    (lost_event,) = await harness.list_resources("/events?type=refund.succeeded")
    await restore_snapshot(harness)
    await run_workers(harness)

    await request_refund(harness, f"/payments/{payment['id']}", 500, "refund-2")
    await harness.drain_queues()
    recovered_event, new_event = await harness.list_resources("/events?type=refund.succeeded")
    assert recovered_event["id"] == lost_event["id"] != new_event["id"]


async def test_dismissing_a_lost_payment_reverses_its_posting(harness, stripe):
    await change_marker(harness, "copy")
    await harness.deliver_webhooks(*create_foreign_payment(stripe))
    (case,) = await list_open_cases(harness)
    await harness.post(f"/cases/{case['id']}/resolve", {"action": "dismiss", "note": "not ours"})
    harness.advance_clock(hours=1)
    await harness.drain_queues()

    assert (await harness.get_balances(), await list_open_cases(harness)) == ({}, [])


@pytest.mark.parametrize(
    ("change", "expected_cases"),
    [("restart", []), ("idle", []), ("copy", ["restore_review", "restore_review"])],
)
async def test_only_a_confirmed_restore_opens_review_cases(
    harness, add_provider, change, expected_cases
):
    fake = await add_provider("standard")
    payment = await create_paid_payment(harness, fake)
    await harness.pay_order(fake, await harness.create_order(500, "topup"), provider="standard")
    await harness.post("/customers/ann/withdrawals", {"currency": "EUR", "amount_minor": 500})
    await create_refund(harness, payment, 400)
    await change_marker(harness, change)
    await run_workers(harness)

    assert await list_case_types(harness) == expected_cases
    await assert_ledger_matches(harness, fake, 1100)


async def test_hold_lasts_until_the_provider_responds(harness, stripe):
    await create_refund(harness, await create_paid_payment(harness, stripe), 400)
    await change_marker(harness, "restart")
    stripe.inject_fault(Fault.ERROR, operation="list_events")
    with pytest.raises(UnknownOutcomeError):
        await harness.run_maintenance_tasks("recover_after_restore")
    await harness.drain_queues()
    assert (await harness.get("/status"))["held_providers"] == ["stripe"]
    assert not stripe.refunds

    await run_workers(harness)
    await assert_ledger_matches(harness, stripe, 600)


@pytest.mark.parametrize("is_lost", [True, False])
async def test_only_a_lost_heartbeat_confirms_a_restart_as_a_restore(harness, stripe, is_lost):
    await create_snapshot(harness)
    await Heartbeat(harness.db, []).send_heartbeat()
    await (restore_snapshot if is_lost else change_marker)(harness, "restart")
    await Heartbeat(harness.db, []).send_heartbeat()

    assert await harness.count_rows("restores WHERE confirmed") == is_lost


async def test_backup_older_than_the_event_list_is_recovered(harness, stripe):
    order = await harness.create_order(1000)
    await create_snapshot(harness)
    await create_refund(harness, await harness.pay_order(stripe, order), 400)
    await harness.drain_queues()
    stripe.events.clear()
    await restore_snapshot(harness)
    await harness.execute_sql("UPDATE database_marker SET seen_at = now() - interval '40 days'")
    await run_workers(harness)

    await assert_ledger_matches(harness, stripe, 600)
    assert (await harness.reload_resource(order))["refunded_minor"] == 400


@pytest.mark.parametrize("is_repeated_first", [True, False])
async def test_refund_that_a_total_may_include_becomes_a_case(
    harness, add_provider, is_repeated_first
):
    fake = await add_provider("tbank")
    path = f"/payments/{(await create_paid_payment(harness, fake))['id']}"
    await create_snapshot(harness)
    await request_refund(harness, path, 100)
    await request_refund(harness, path, 200, key="refund-2")
    await harness.drain_queues()
    fake.clear_idempotency_keys()
    await restore_snapshot(harness)
    if not is_repeated_first:
        await run_workers(harness)
    await request_refund(harness, path, 100)
    await run_workers(harness)

    assert fake.get_balance_minor() == 700
    assert await list_case_types(harness) == ["refund_unresolved", "restore_review"]


async def test_charge_whose_attempts_were_reset_is_not_failed_by_a_decline(harness, stripe):
    await save_card(harness, stripe, await harness.create_order(1000))
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="charge")
    payment = await harness.create_checkout(await harness.create_order(700), off_session=True)
    await harness.drain_queues()
    await harness.execute_sql(
        "UPDATE jobs SET attempts = 0, due_at = now() WHERE queue = 'charges'"
    )
    stripe.clear_idempotency_keys()
    stripe.saved_methods.clear()
    await harness.drain_queues()

    assert (await harness.reload_resource(payment))["status"] == "succeeded"


async def test_charge_lookups_after_an_outage_share_a_listing(harness, add_provider):
    fake = await add_provider("yookassa")
    await save_card(harness, fake, await harness.create_order(1000, currency="RUB"))
    fake.inject_fault(Fault.ERROR_AFTER, operation="checkout", count=6)
    for _ in range(6):
        order = await harness.create_order(100, currency="RUB")
        await harness.create_checkout(order, "yookassa", off_session=True)
    await harness.drain_queues()
    harness.advance_clock(days=2)
    await harness.drain_queues()

    await assert_ledger_matches(harness, fake, 1600)
    assert fake.call_counts["list_payments"] <= 2


async def test_repeated_charge_request_returns_the_recovered_payment(harness, stripe):
    await save_card(harness, stripe, await harness.create_order(1000))
    order = await harness.create_order(700)
    await create_snapshot(harness)
    await harness.create_checkout(order, off_session=True)
    await harness.drain_queues()
    await restore_snapshot(harness)
    await run_workers(harness)

    payment = await harness.create_checkout(order, off_session=True)
    assert (payment["status"], stripe.call_counts["charge"]) == ("succeeded", 1)


async def test_repeated_case_action_refunds_once(harness, stripe):
    await harness.pay_order(stripe, await harness.create_order(1000), 400)
    (case,) = await list_open_cases(harness)
    await create_snapshot(harness)
    for _ in range(2):
        await restore_snapshot(harness)
        await harness.post(f"/cases/{case['id']}/resolve", {"action": "refund"})
        await run_workers(harness)
        stripe.clear_idempotency_keys()

    assert (stripe.call_counts["refund"], await list_case_types(harness)) == (1, [])
    await assert_ledger_matches(harness, stripe, 0)


async def test_row_id_is_the_provider_key_while_a_released_worker_runs(harness, stripe):
    refund = await create_refund(harness, await create_paid_payment(harness, stripe), 400)
    await harness.execute_sql("INSERT INTO workers VALUES ('wrk_1', 'host', 1, '{}', now(), now())")
    await harness.drain_queues()

    assert await harness.count_rows(f"refunds WHERE provider_key = '{refund['id']}'") == 1


async def test_payments_of_other_systems_are_no_evidence_of_a_restore(harness, stripe):
    await harness.deliver_webhooks(*create_foreign_payment(stripe))
    assert await harness.count_rows("restores") == 0

    create_foreign_payment(stripe)
    create_foreign_payment(stripe, "pay_1042")
    await change_marker(harness, "restart")
    await run_workers(harness)

    assert await harness.count_rows("restores WHERE confirmed") == 0
    assert (await harness.get_balances(), await list_open_cases(harness)) == ({}, [])


async def test_unreachable_provider_holds_charges_at_another_only_for_a_limited_time(
    harness, stripe, add_provider
):
    unreachable_fake = await add_provider("yookassa")
    await save_card(harness, stripe, await harness.create_order(1000))
    await harness.create_checkout(await harness.create_order(700), off_session=True)
    await change_marker(harness, "copy")
    unreachable_fake.inject_fault(Fault.ERROR, operation="list_payments")
    with pytest.raises(UnknownOutcomeError):
        await harness.run_maintenance_tasks("recover_after_restore")
    await harness.drain_queues()
    assert stripe.call_counts["charge"] == 0

    harness.advance_clock(minutes=16)
    await harness.drain_queues()
    await assert_ledger_matches(harness, stripe, 1700)
