"""Data errors injected after a run, to verify that the comparison detects them.

Each modifies either database rows, with triggers disabled in a transaction that is rolled back, or
a copy of an external system's records. The ledger still sums to zero after each.
"""

from functools import partial
from typing import NamedTuple

from proof.chaos import comparison
from proof.chaos.commerce_scenarios import PLAN_NAME
from proof.chaos.merchant import FULFILLMENT_REQUESTED, ORDER_PAID
from proof.chaos.snapshot import take_snapshot

FIRST_TOP_UP_SQL = "(SELECT min(id) FROM ledger_transactions WHERE type = 'topup')"
MODELLED_CUSTOMER_SQL = "customer_id NOT LIKE 'customer-restore-%'"
"""The comparison omits `Model.excluded_customer_ids`, which only restore scenarios add to."""


class InjectedError(NamedTuple):
    check: object
    sql: str | None = None
    mutate_snapshot: object = None


def _duplicate_refund(snapshot):
    refunds = next(
        provider_payment.refunds
        for provider_payment in snapshot.provider_payments.values()
        if provider_payment.refunds
    )
    refunds.append(refunds[-1])


def _pay_cancelled_refund(snapshot):
    _, provider, reference, amount_minor = snapshot.rows["cancelled_refunds"][0]
    snapshot.provider_payments[provider, reference].refunds.append(amount_minor)


def _skip_batch_event(snapshot):
    events = snapshot.rows["events"]
    events.remove(next(row for row in events if row["type"] == comparison.REFUND_BATCH_FINISHED))


def _duplicate_charge(snapshot):
    charges = next(iter(snapshot.provider_charges.values()))
    charges.append(charges[-1])


def _skip_feed_event(snapshot):
    del snapshot.feed_events["lagging"][snapshot.rows["events"][-1]["event_id"]]


def _add_feed_event(event_type, subject_id, snapshot):
    """Add an event of `subject_id`, by default a subject that has one, under a new id."""
    events = snapshot.feed_events["lagging"]
    subject_id = subject_id or next(event[1] for event in events.values() if event[0] == event_type)
    events["evt_other"] = event_type, subject_id


INJECTED_ERRORS = {
    "a top-up posted twice": InjectedError(
        comparison.check_clearing_balances,
        f"UPDATE ledger_entries SET amount_minor = 2 * amount_minor"
        f" WHERE transaction_id = {FIRST_TOP_UP_SQL}",
    ),
    "a top-up never posted": InjectedError(
        comparison.check_clearing_balances,
        f"DELETE FROM ledger_entries WHERE transaction_id = {FIRST_TOP_UP_SQL}",
    ),
    "a top-up in the wrong wallet": InjectedError(
        comparison.check_balances_match_model,
        f"UPDATE ledger_entries SET customer_id = 'other-customer'"
        f" WHERE transaction_id = {FIRST_TOP_UP_SQL} AND customer_id IS NOT NULL",
    ),
    "a payment one unit short": InjectedError(
        comparison.check_payments_match_provider,
        "UPDATE payment_intents SET received_minor = received_minor - 1"
        " WHERE id = (SELECT min(payment_id) FROM orders)",
    ),
    "a paid order left pending": InjectedError(
        comparison.check_orders_match_model,
        "UPDATE orders SET state = 'pending'"
        " WHERE id = (SELECT min(id) FROM orders WHERE state = 'fulfilled')",
    ),
    "a paid order never fulfilled": InjectedError(
        comparison.check_orders_fulfilled_once,
        "DELETE FROM fulfillments WHERE order_id = (SELECT min(order_id) FROM fulfillments"
        f" JOIN orders ON orders.id = order_id WHERE orders.{MODELLED_CUSTOMER_SQL})",
    ),
    "a period granted twice": InjectedError(
        comparison.check_subscription_durations,
        "UPDATE entitlements SET ends_at = ends_at + interval '30 days'"
        f" WHERE id = (SELECT min(id) FROM entitlements WHERE {MODELLED_CUSTOMER_SQL})",
    ),
    "an acknowledged webhook lost": InjectedError(
        comparison.check_webhook_outcomes,
        "DELETE FROM provider_webhook_events WHERE id ="
        " (SELECT min(id) FROM provider_webhook_events WHERE provider_event_id ^@ 'evt_')",
    ),
    "a refund paid twice": InjectedError(
        comparison.check_refunds_paid_once, mutate_snapshot=_duplicate_refund
    ),
    "a cancelled refund paid": InjectedError(
        comparison.check_refunds_paid_once, mutate_snapshot=_pay_cancelled_refund
    ),
    "a cancellation not stored": InjectedError(
        comparison.check_refund_cancellations,
        "DELETE FROM refunds WHERE id = (SELECT min(id) FROM refunds WHERE status = 'cancelled')",
    ),
    "a refund batch never finished": InjectedError(
        comparison.check_refund_batches_finished_once, mutate_snapshot=_skip_batch_event
    ),
    "a balance case left open": InjectedError(
        comparison.check_balance_cases_closed,
        "UPDATE cases SET type = 'provider_balance_insufficient'"
        " WHERE id = (SELECT min(id) FROM cases WHERE status = 'open')",
    ),
    "a saved method charged twice": InjectedError(
        comparison.check_charges_made_once, mutate_snapshot=_duplicate_charge
    ),
    "unapplied money without a case": InjectedError(
        comparison.check_payments_applied_or_in_case,
        "DELETE FROM cases WHERE payment_id = (SELECT min(payment_id) FROM cases"
        " WHERE type IN ('underpayment', 'overpayment', 'mismatch', 'unfulfillable'))",
    ),
    "a lost payment without a case": InjectedError(
        comparison.check_payments_match_provider, "DELETE FROM cases WHERE type = 'payment_lost'"
    ),
    "a plan change not applied": InjectedError(
        comparison.check_plan_changes, f"UPDATE entitlements SET plan = '{PLAN_NAME}'"
    ),
    "a purchase shipped under two order ids": InjectedError(
        comparison.check_purchases_shipped_once,
        mutate_snapshot=lambda snapshot: next(iter(snapshot.shipments.values())).add("ful_other"),
    ),
    "an event skipped by the feed": InjectedError(
        comparison.check_feed_readers, mutate_snapshot=_skip_feed_event
    ),
    "an event in the feed under two ids": InjectedError(
        comparison.check_feed_readers, mutate_snapshot=partial(_add_feed_event, ORDER_PAID, None)
    ),
    "a recovered refund reported again": InjectedError(
        comparison.check_feed_readers,
        mutate_snapshot=partial(_add_feed_event, comparison.REFUND_SUCCEEDED, "ref_lost"),
    ),
    "fulfillment events never delivered": InjectedError(
        comparison.check_event_deliveries,
        mutate_snapshot=lambda snapshot: snapshot.received_event_ids[FULFILLMENT_REQUESTED].clear(),
    ),
    "a fulfillment event delivered with two ids": InjectedError(
        comparison.check_event_deliveries,
        mutate_snapshot=lambda snapshot: next(
            iter(snapshot.received_event_ids[FULFILLMENT_REQUESTED].values())
        ).add("ful_other"),
    ),
}


async def check_injected_errors(connection, state):
    """Return the first difference that each injected error's check reports, or None, by name."""
    detected_errors = {}
    for name, injected_error in INJECTED_ERRORS.items():
        await connection.execute("BEGIN; SET LOCAL session_replication_role = replica")
        if injected_error.sql:
            await connection.execute(injected_error.sql)
        snapshot = await take_snapshot(connection, state)
        await connection.execute("ROLLBACK")
        if injected_error.mutate_snapshot:
            injected_error.mutate_snapshot(snapshot)
        detected_errors[name] = next(iter(injected_error.check(snapshot, state.model)), None)
    return detected_errors
