"""The input of the comparison, as plain data: database rows and the external systems' records."""

import json
from collections import Counter
from dataclasses import dataclass

from proof.chaos.context import group_charges_by_token
from proof.chaos.merchant import FULFILLMENT_REQUESTED, ORDER_PAID

QUERIES = {
    "balances": """
        SELECT account_type, coalesce(account_name, customer_id) AS owner, currency,
               sum(amount_minor)::bigint AS debit_minor
        FROM ledger_entries GROUP BY 1, 2, 3""",
    "orders": """
        SELECT id, replace(state, 'fulfilled', 'paid') AS state, wallet_minor, external_minor,
               paid_minor, refunded_minor, lost_minor, fulfilled_at, customer_id
        FROM orders""",
    "payments": """
        SELECT provider, provider_reference, order_id, classification, currency, received_minor,
               refunded_minor, refunding_minor, disputed_minor
        FROM payment_intents WHERE status = 'succeeded'""",
    "refunds": """
        SELECT p.provider, p.provider_reference, r.amount_minor
        FROM refunds r JOIN payment_intents p ON p.id = r.payment_id
        WHERE r.destination = 'provider' AND r.status NOT IN ('failed', 'cancelled')""",
    "cancelled_refunds": """
        SELECT r.id, p.provider, p.provider_reference, r.amount_minor
        FROM refunds r JOIN payment_intents p ON p.id = r.payment_id
        WHERE r.status = 'cancelled'""",
    "open_balance_cases": """
        SELECT subject_id FROM cases
        WHERE type = 'provider_balance_insufficient' AND status = 'open'""",
    "fulfillments": """
        SELECT f.id, f.order_id, o.customer_id
        FROM fulfillments f JOIN orders o ON o.id = f.order_id""",
    "unassigned_payments": """
        SELECT provider, provider_reference FROM payment_intents p
        WHERE status = 'succeeded' AND id NOT IN (
            SELECT payment_id FROM orders WHERE payment_id IS NOT NULL
            UNION SELECT payment_id FROM cases WHERE payment_id IS NOT NULL)""",
    "events": "SELECT event_id, type, subject_id FROM published_events",
    "lost_payments": """
        SELECT evidence ->> 'provider', evidence ->> 'provider_reference', currency, amount_minor
        FROM cases WHERE type = 'payment_lost' AND status = 'open'""",
    "subscriptions": """
        SELECT customer_id, sum(extract(epoch FROM ends_at - starts_at) / 86400)::float8 AS days,
               max(plan) AS plan
        FROM entitlements GROUP BY 1""",
    "webhooks": """
        SELECT provider, provider_event_id, CASE
            WHEN j.id IS NOT NULL AND j.due_at IS NULL THEN
                CASE WHEN w.id IN (SELECT subject_id FROM cases) THEN 'dead_lettered'
                ELSE 'dead_lettered_without_case' END
            WHEN j.waits_for IN (SELECT subject_id FROM cases WHERE status = 'open') THEN 'in_case'
            WHEN j.id IS NOT NULL THEN 'pending'
            WHEN provider_event_id IN (SELECT provider_event_id FROM payment_events) THEN 'applied'
            ELSE coalesce(ignored_reason, 'lost') END AS outcome
        FROM provider_webhook_events w
        LEFT JOIN jobs j ON j.queue = 'webhooks' AND j.subject_id = w.id""",
    "dead_lettered_jobs": """
        SELECT id, reason FROM jobs WHERE due_at IS NULL AND queue <> 'webhooks'""",
}


@dataclass
class ProviderPayment:
    """A payment in a provider's own records."""

    currency: str
    amount_minor: int
    refunds: list[int]
    withdrawn_minor: int
    fees_minor: int


@dataclass
class Snapshot:
    rows: dict[str, list]
    provider_payments: dict[tuple[str, str], ProviderPayment]
    expected_outcomes: dict[tuple[str, str], str]
    """The expected outcome of each acknowledged event that has an id."""
    received_event_ids: dict[str, dict[str, set]]
    provider_charges: dict[tuple[str, str], list[int]]
    """The amounts of the off-session charges, by provider and saved method."""
    shipments: dict[str, set]
    feed_events: dict[str, dict[str, tuple[str, str]]]
    """By reader and event id, the type and subject of each handled event."""
    is_restored: bool


async def take_snapshot(connection, state):
    rows = {name: await connection.fetch(sql) for name, sql in QUERIES.items()}
    for name in ("orders", "fulfillments", "subscriptions"):
        rows[name] = [
            row for row in rows[name] if row["customer_id"] not in state.model.excluded_customer_ids
        ]
    # The service also received events of the orders that the restore deleted.
    order_ids = {row["id"] for row in rows["orders"]}
    received_event_ids = {
        event_type: {
            order_id: set(event_ids)
            for order_id, event_ids in state.service.received_event_ids[event_type].items()
            if order_id in order_ids or not state.is_restored
        }
        for event_type in (FULFILLMENT_REQUESTED, ORDER_PAID)
    }
    provider_charges = {
        (name, token): [charge.amount_minor for charge in charges]
        for name, fake in state.providers.items()
        for token, charges in group_charges_by_token(fake).items()
    }
    return Snapshot(
        rows,
        _get_provider_payments(state),
        dict(_list_expected_outcomes(state)),
        received_event_ids,
        provider_charges,
        {purchase: set(ids) for purchase, ids in state.service.shipments.items()},
        {name: dict(reader.events) for name, reader in state.feed_readers.items()},
        state.is_restored,
    )


def _get_provider_payments(state):
    return {
        (name, payment.id): ProviderPayment(
            payment.currency,
            payment.amount_minor,
            sorted(refund.amount_minor for refund in payment.refunds if refund.status != "failed"),
            payment.withdrawn_minor,
            payment.fees_minor,
        )
        for name, fake in state.providers.items()
        for payment in fake.payments.values()
        if payment.status == "succeeded" and (name, payment.id) not in state.external_payments
    }


def _list_expected_outcomes(state):
    for webhook in state.webhook_sender.webhooks:
        if (
            not webhook.is_acknowledged
            or webhook.is_lost
            or state.providers[webhook.provider].provider_type != "stripe"
        ):
            continue
        event = json.loads(webhook.delivery.body)
        event_object = event["data"]["object"]
        outcome = "applied"
        if event["id"] in state.malformed_event_ids:
            outcome = "dead_lettered"
        elif (
            webhook.provider,
            event_object.get("payment_intent") or event_object["id"],
        ) in state.external_payments:
            outcome = "pending"
        elif event["type"] == "charge.refunded":  # each refund has separate events
            outcome = "unknown_type"
        yield (webhook.provider, event["id"]), outcome


def count_classifications(snapshot):
    return Counter(payment["classification"] for payment in snapshot.rows["payments"])
