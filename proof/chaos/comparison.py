"""Compares the database with the providers' records, the merchant service's and the model."""

from collections import Counter, defaultdict

from proof.chaos.merchant import FULFILLMENT_REQUESTED, ORDER_PAID

CREDIT_ACCOUNTS = {
    "customer_wallet",
    "unapplied",
    "withdrawals_payable",
    "fund",
    "platform_clearing",
}
PROVIDER_ACCOUNTS = ("provider_clearing", "fees")
PROCEEDS_ACCOUNTS = ("platform_clearing", "unapplied")
"""The money of a customer in `Model.excluded_customer_ids` may be in either account."""
PLAN_CHANGE_TOLERANCE_DAYS = 0.04
"""An immediate change rounds the unused value down by a minor unit, which buys 1/30 of a day."""
REFUND_SUCCEEDED = "refund.succeeded"
REFUND_BATCH_FINISHED = "refund_batch.finished"
SINGLE_EVENT_TYPES = (ORDER_PAID, REFUND_SUCCEEDED, REFUND_BATCH_FINISHED, "renewal.succeeded")
"""Types that occur at most once per subject in a run, with or without a restore."""
ORDER_FIELDS = (
    "state",
    "wallet_minor",
    "external_minor",
    "paid_minor",
    "refunded_minor",
    "lost_minor",
)


def compare_snapshot(snapshot, model):
    """Return the differences by check name, for each check that fails."""
    differences = {check.__name__: list(check(snapshot, model)) for check in CHECKS}
    return {name: lines for name, lines in differences.items() if lines}


def _list_differences(expected, actual):
    for key in sorted(expected.keys() | actual.keys(), key=str):
        if expected.get(key) != actual.get(key):
            yield f"{key}: expected {expected.get(key)}, got {actual.get(key)}"


def _get_balances(snapshot, *, provider_accounts):
    return {
        (account_type, owner, currency): -debit_minor
        if account_type in CREDIT_ACCOUNTS
        else debit_minor
        for account_type, owner, currency, debit_minor in snapshot.rows["balances"]
        if debit_minor and (account_type in PROVIDER_ACCOUNTS) == provider_accounts
    }


def _drop_zero_balances(balances):
    return {account: amount_minor for account, amount_minor in balances.items() if amount_minor}


def check_webhook_outcomes(snapshot, model):
    stored_outcomes = {
        (provider, event_id): outcome for provider, event_id, outcome in snapshot.rows["webhooks"]
    }
    yield from _list_differences(
        snapshot.expected_outcomes,
        {key: stored_outcomes.get(key) for key in snapshot.expected_outcomes},
    )
    for key, outcome in stored_outcomes.items():
        if key not in snapshot.expected_outcomes and outcome in (
            "dead_lettered",
            "dead_lettered_without_case",
            "pending",
        ):
            yield f"{key} is {outcome}"


def check_clearing_balances(snapshot, model):
    expected_balances = Counter()
    for (provider, _), payment in snapshot.provider_payments.items():
        deducted_minor = sum(payment.refunds) + payment.withdrawn_minor + payment.fees_minor
        expected_balances["provider_clearing", provider, payment.currency] += (
            payment.amount_minor - deducted_minor
        )
        expected_balances["fees", None, payment.currency] += payment.fees_minor
    return _list_differences(
        _drop_zero_balances(expected_balances), _get_balances(snapshot, provider_accounts=True)
    )


def check_payments_match_provider(snapshot, model):
    expected = {
        key: [
            (
                payment.currency,
                payment.amount_minor,
                sum(payment.refunds),
                0,
                payment.withdrawn_minor,
            )
        ]
        for key, payment in snapshot.provider_payments.items()
    }
    actual = defaultdict(list)
    for provider, reference, _, _, *amounts in snapshot.rows["payments"]:
        actual[provider, reference].append(tuple(amounts))
    for provider, reference, currency, amount_minor in snapshot.rows["lost_payments"]:
        actual[provider, reference].append((currency, amount_minor, 0, 0, 0))
    return _list_differences(expected, actual)


def check_refunds_paid_once(snapshot, model):
    requested_refunds = {
        key: sorted(payment.refunds) for key, payment in model.payments.items() if payment.refunds
    }
    provider_refunds = {
        key: payment.refunds
        for key, payment in snapshot.provider_payments.items()
        if payment.refunds
    }
    stored_refunds = defaultdict(list)
    for provider, reference, amount_minor in sorted(map(tuple, snapshot.rows["refunds"])):
        stored_refunds[provider, reference].append(amount_minor)
    yield from (
        f"at the provider, {line}"
        for line in _list_differences(requested_refunds, provider_refunds)
    )
    yield from (
        f"in the database, {line}" for line in _list_differences(requested_refunds, stored_refunds)
    )


def check_refund_cancellations(snapshot, model):
    """`check_refunds_paid_once` reports a cancelled refund that a provider paid."""
    return _list_differences(
        dict.fromkeys(model.cancelled_refund_ids, "cancelled"),
        {row["id"]: "cancelled" for row in snapshot.rows["cancelled_refunds"]},
    )


def check_refund_batches_finished_once(snapshot, model):
    event_counts = Counter(
        subject_id
        for _, event_type, subject_id in snapshot.rows["events"]
        if event_type == REFUND_BATCH_FINISHED
    )
    return _list_differences(dict.fromkeys(model.refund_batch_ids, 1), event_counts)


def check_balance_cases_closed(snapshot, model):
    for (subject_id,) in snapshot.rows["open_balance_cases"]:
        yield f"the provider_balance_insufficient case of {subject_id} is open after funding"


def check_charges_made_once(snapshot, model):
    return _list_differences(model.charges, snapshot.provider_charges)


def check_payments_applied_or_in_case(snapshot, model):
    for provider, reference in snapshot.rows["unassigned_payments"]:
        yield f"{reference} at {provider} settled no order and has no case"


def check_balances_match_model(snapshot, model):
    def select_modelled_balances(balances):
        return {
            (account_type, owner, currency): amount_minor
            for (account_type, owner, currency), amount_minor in balances.items()
            if amount_minor
            and owner not in model.excluded_customer_ids
            and not (model.excluded_customer_ids and account_type in PROCEEDS_ACCOUNTS)
        }

    return _list_differences(
        select_modelled_balances(model.balances),
        select_modelled_balances(_get_balances(snapshot, provider_accounts=False)),
    )


def check_orders_match_model(snapshot, model):
    classifications = defaultdict(list)
    for payment in snapshot.rows["payments"]:
        classifications[payment["order_id"]].append(payment["classification"])
    expected = {
        order.id: (*(getattr(order, name) for name in ORDER_FIELDS), sorted(order.classifications))
        for order in model.list_orders()
    }
    actual = {
        row["id"]: (*(row[name] for name in ORDER_FIELDS), sorted(classifications[row["id"]]))
        for row in snapshot.rows["orders"]
    }
    return _list_differences(expected, actual)


def check_orders_fulfilled_once(snapshot, model):
    expected_counts = {
        order.id: 1
        for order in model.list_orders()
        if order.is_settled and order.operation != "topup"
    }
    return _list_differences(
        expected_counts, Counter(row["order_id"] for row in snapshot.rows["fulfillments"])
    )


def check_subscription_durations(snapshot, model):
    expected_days = {
        customer_id: days
        for customer_id, days in model.subscription_days.items()
        if customer_id not in model.excluded_customer_ids
    }
    actual_days = {}
    for customer_id, days, _ in snapshot.rows["subscriptions"]:
        is_close = abs(days - round(days)) < PLAN_CHANGE_TOLERANCE_DAYS
        actual_days[customer_id] = round(days) if is_close and customer_id in model.plans else days
    return _list_differences(expected_days, actual_days)


def check_plan_changes(snapshot, model):
    plans = {customer_id: plan for customer_id, _, plan in snapshot.rows["subscriptions"]}
    return _list_differences(
        model.plans, {customer_id: plans.get(customer_id) for customer_id in model.plans}
    )


def check_purchases_shipped_once(snapshot, model):
    for purchase, fulfillment_ids in snapshot.shipments.items():
        if len(fulfillment_ids) > 1:
            yield f"{purchase} was shipped under each of {sorted(fulfillment_ids)}"


def check_feed_readers(snapshot, model):
    """A reader also keeps the events that a restore deleted, so it may have more than is stored."""
    stored_events = snapshot.rows["events"]
    stored_counts = Counter((event_type, subject_id) for _, event_type, subject_id in stored_events)
    for name, handled_events in snapshot.feed_events.items():
        for event_id, event_type, subject_id in stored_events:
            handled_event = handled_events.get(event_id, (None, None))
            # A subject that is created again after a restore has another id.
            if handled_event != (event_type, subject_id) and (
                handled_event[0] != event_type or handled_event in stored_counts
            ):
                yield f"the {name} reader missed {event_type} of {subject_id}"
        for (event_type, subject_id), count in Counter(handled_events.values()).items():
            if count > 1 and event_type in SINGLE_EVENT_TYPES:
                yield f"the {name} reader handled {event_type} of {subject_id} {count} times"
        # Every refund is recovered, so one that is no longer stored under its id was sent twice.
        for event_id in handled_events.keys() - {event["event_id"] for event in stored_events}:
            if (event := handled_events[event_id])[0] == REFUND_SUCCEEDED:
                yield f"the {name} reader handled {REFUND_SUCCEEDED} of {event[1]} under a lost id"


def check_event_deliveries(snapshot, model):
    """An event may be delivered more than once, but always with the same id."""
    expected_counts = {order.id: 1 for order in model.list_orders() if order.is_settled}
    event_counts = {
        order_id: len(event_ids)
        for order_id, event_ids in snapshot.received_event_ids[ORDER_PAID].items()
    }
    yield from (
        f"{ORDER_PAID}, {line}" for line in _list_differences(expected_counts, event_counts)
    )

    received_event_ids = snapshot.received_event_ids[FULFILLMENT_REQUESTED]
    fulfilled_order_ids = {row["id"] for row in snapshot.rows["orders"] if row["fulfilled_at"]}
    expected_event_ids = {}
    for fulfillment_id, order_id, _ in snapshot.rows["fulfillments"]:
        order = model.orders.get(order_id)
        is_reversed = order and (order.state == "refunded" or order.lost_minor)
        if order_id in received_event_ids or order_id in fulfilled_order_ids or not is_reversed:
            expected_event_ids[order_id] = {fulfillment_id}
        if order_id not in fulfilled_order_ids and not is_reversed:
            yield f"{order_id} is not marked as fulfilled"
    yield from (
        f"{FULFILLMENT_REQUESTED}, {line}"
        for line in _list_differences(expected_event_ids, received_event_ids)
    )


def check_no_dead_lettered_jobs(snapshot, model):
    return (f"{job_id}: {reason}" for job_id, reason in snapshot.rows["dead_lettered_jobs"])


CHECKS = (
    check_webhook_outcomes,
    check_clearing_balances,
    check_payments_match_provider,
    check_refunds_paid_once,
    check_refund_cancellations,
    check_refund_batches_finished_once,
    check_balance_cases_closed,
    check_charges_made_once,
    check_payments_applied_or_in_case,
    check_balances_match_model,
    check_orders_match_model,
    check_orders_fulfilled_once,
    check_subscription_durations,
    check_plan_changes,
    check_purchases_shipped_once,
    check_feed_readers,
    check_event_deliveries,
    check_no_dead_lettered_jobs,
)
