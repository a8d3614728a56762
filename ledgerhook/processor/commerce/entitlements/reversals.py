"""Revocation of the time that a reversed payment funded, and restoration if the payment returns.

The result is a function of the order's current totals, whichever refunds and disputes led to them.
"""

from typing import Any

import msgspec

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import get_latest_version
from ledgerhook.processor.commerce.entitlements.changes import (
    entitlement_truncated,
    revise_entitlement,
)
from ledgerhook.processor.commerce.entitlements.funding import is_fully_reversed, resolve_shares
from ledgerhook.processor.commerce.entitlements.limits import require_slot
from ledgerhook.processor.commerce.entitlements.rows import (
    ENTITLEMENTS_BY_CUSTOMER,
    Entitlement,
    EntitlementAction,
)
from ledgerhook.processor.commerce.entitlements.schedule import (
    Share,
    Span,
    filter_unexpired_spans,
)
from ledgerhook.processor.commerce.entitlements.shares import merge_spans, split_spans
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order


class RevokedTime(CustomerRow, frozen=True, gc=False):
    """The unused time that the reversal of an order's payment removed."""

    table = "revoked_time"
    key = "order_id"
    updatable_columns = frozenset({"entitlement_id", "spans"})

    order_id: str
    customer_id: str
    """The subscriber, who for a gift is not the order's customer."""
    entitlement_id: str
    spans: list[Any]


def sync_funded_time(uow: UnitOfWork, order: Order, customer_id: str) -> None:
    """Revoke or restore the time of `customer_id` that `order` funds, to match its reversals."""
    uow.prefetch_key(RevokedTime, order.id)
    entitlements = uow.find_rows(ENTITLEMENTS_BY_CUSTOMER, customer_id)
    span_lists = uow.map_items(lambda row: _list_spans(uow, row, order), entitlements)
    revoked_time = uow.get(RevokedTime, order.id)
    revoked_spans = msgspec.convert(revoked_time.spans, list[Span]) if revoked_time else []
    shares = _list_shares(order, *span_lists, revoked_spans)
    unfunded_minor = _calculate_unfunded_amount(order, shares)
    delta_minor = unfunded_minor - _sum_amounts(order, revoked_spans)

    if is_fully_reversed(order) or delta_minor > 0:
        for entitlement, spans in zip(entitlements, span_lists, strict=True):
            limit_minor = None if is_fully_reversed(order) else delta_minor
            remaining_spans, removed_spans = split_spans(spans, order.id, limit_minor, uow.now)
            if remaining_spans != spans:
                _truncate_entitlement(uow, entitlement, order, remaining_spans, bool(removed_spans))
                delta_minor -= _sum_amounts(order, removed_spans)
                revoked_spans += removed_spans
                _store_revoked_time(uow, order, entitlement, revoked_spans)
    elif revoked_time and revoked_spans and (delta_minor or not unfunded_minor):
        revoked_spans, restored_spans = split_spans(
            [span.start_at(uow.now) for span in revoked_spans],
            order.id,
            -delta_minor if unfunded_minor else None,
            uow.now,
        )
        entitlement = uow.require_row(Entitlement, revoked_time.entitlement_id)
        _store_revoked_time(uow, order, entitlement, revoked_spans)
        if restored_spans:
            _restore_spans(uow, entitlement, order, restored_spans)


def _list_spans(uow: UnitOfWork, entitlement: Entitlement, order: Order) -> list[Span]:
    spans = entitlement.addons if order.addon else entitlement.periods
    return resolve_shares(uow, filter_unexpired_spans(spans, uow.now))


def _list_shares(order: Order, *span_lists: list[Span]) -> list[Share]:
    shares = (share for spans in span_lists for span in spans for share in span.shares)
    return [share for share in shares if share.order_id == order.id]


def _sum_amounts(order: Order, spans: list[Span]) -> int:
    return sum(share.amount_minor for share in _list_shares(order, spans))


def _calculate_unfunded_amount(order: Order, shares: list[Share]) -> int:
    """Return the part of `shares` that the payment of `order` no longer covers.

    A partial refund is a price reduction, and counts only if it returns a traded-in amount.
    """
    if not any(share.is_traded_in for share in shares):
        return order.lost_minor
    unrefunded_minor = order.paid_minor - order.refunded_minor
    return order.lost_minor + max(0, sum(share.amount_minor for share in shares) - unrefunded_minor)


def _store_revoked_time(
    uow: UnitOfWork, order: Order, entitlement: Entitlement, spans: list[Span]
) -> None:
    uow.upsert_row(
        RevokedTime(order.id, entitlement.customer_id, entitlement.id, msgspec.to_builtins(spans))
    )


def _truncate_entitlement(
    uow: UnitOfWork, entitlement: Entitlement, order: Order, spans: list[Span], is_shortened: bool
) -> None:
    """Reduce the periods of `entitlement` to `spans`, or its add-ons if `order` bought one."""
    periods, addons = (entitlement.periods, spans) if order.addon else (spans, None)
    action: EntitlementAction = "shortened" if periods or order.addon else "revoked"
    plan = entitlement.plan
    if periods and not order.addon and all(period.code != plan for period in periods):
        plan = periods[-1].code
    entitlement = revise_entitlement(
        uow,
        entitlement,
        action if is_shortened else None,
        periods,
        order.id,
        "lost dispute" if order.lost_minor else "refund",
        addons=addons,
        plan=plan,
    )
    if is_shortened and not order.addon:
        entitlement_truncated(uow, entitlement)


def _restore_spans(
    uow: UnitOfWork, entitlement: Entitlement, order: Order, spans: list[Span]
) -> None:
    entitlement = _select_restored_entitlement(uow, entitlement)
    current_spans = _list_spans(uow, entitlement, order)
    spans = merge_spans(current_spans, spans)
    # The history names an order only where its purchase is first granted.
    reason = f"payment of {order.id} reinstated"
    if order.addon:
        periods = entitlement.periods
        revise_entitlement(uow, entitlement, "changed", periods, None, reason, addons=spans)
    else:
        plan = entitlement.plan if current_spans else spans[-1].code
        revise_entitlement(uow, entitlement, "extended", spans, None, reason, plan=plan)


def _select_restored_entitlement(uow: UnitOfWork, entitlement: Entitlement) -> Entitlement:
    """Return `entitlement`, or the active subscription that has taken its slot since it ended."""
    if entitlement.is_active(uow.now):
        return entitlement
    plan = get_latest_version(uow, "plan", entitlement.plan)
    try:
        require_slot(uow, entitlement.customer_id, plan, entitlement.id)
    except ConflictError:
        entitlements = uow.find_rows(ENTITLEMENTS_BY_CUSTOMER, entitlement.customer_id)
        return next((row for row in entitlements if row.is_active(uow.now)), entitlement)
    return entitlement
