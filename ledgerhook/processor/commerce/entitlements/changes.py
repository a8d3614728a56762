"""Entitlement changes. Each writes the row, its history record and its event atomically.

The row is read under the customer's lock, so concurrent changes cannot extend the same `ends_at`.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.commerce.entitlements.models import emit_entitlement_event
from ledgerhook.processor.commerce.entitlements.rows import (
    Entitlement,
    EntitlementAction,
    EntitlementChange,
)
from ledgerhook.processor.commerce.entitlements.schedule import (
    Span,
    filter_unexpired_spans,
    get_expiry_warning_time,
    schedule_periods,
)
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork

entitlement_truncated: Hook[[UnitOfWork, Entitlement]] = Hook()
"""Called when an operator ends an entitlement, or a refund or dispute shortens it."""


def start_entitlement(
    uow: UnitOfWork,
    entitlement_id: str,
    customer_id: str,
    period: Span,
    reason: str | None = None,
    *,
    emit_started_event: bool = True,
) -> Entitlement:
    entitlement = Entitlement(
        entitlement_id,
        customer_id,
        period.code,
        "active",
        period.starts_at,
        period.ends_at,
        get_expiry_warning_time(period),
        False,
        [msgspec.to_builtins(period)],
        [],
    )
    _record_change(uow, uow.add(entitlement), "started", period.order_id, reason)
    if emit_started_event:
        emit_entitlement_event(uow, "started", entitlement, [period], [])
    return entitlement


def append_period(
    uow: UnitOfWork,
    entitlement: Entitlement,
    period: Span,
    reason: str | None = None,
    **changes: Any,
) -> Entitlement:
    """Append `period`; a purchased one precedes the deferred periods that have not started."""
    periods = entitlement.periods
    index = len(periods)
    while (
        period.order_id
        and index
        and periods[index - 1].is_deferred
        and periods[index - 1].starts_at > uow.now
    ):
        index -= 1
    periods.insert(index, period)
    return revise_entitlement(
        uow, entitlement, "extended", periods, period.order_id, reason, **changes
    )


def revise_entitlement(
    uow: UnitOfWork,
    entitlement: Entitlement,
    action: EntitlementAction | None,
    periods: Iterable[Span],
    order_id: str | None = None,
    reason: str | None = None,
    *,
    addons: Iterable[Span] | None = None,
    **changes: Any,
) -> Entitlement:
    """Reschedule `entitlement` with `periods`. If `action` is `None`, write no history or event."""
    now = uow.now
    if (
        action not in (None, "ended")
        and entitlement.status == "active"
        and entitlement.ends_at <= now
    ):
        # `expire_entitlements` has not processed it yet.
        entitlement = revise_entitlement(uow, entitlement, "ended", [])
    periods = schedule_periods(periods, now)
    addons = filter_unexpired_spans(entitlement.addons if addons is None else addons, now)
    if periods:
        ends_at = periods[-1].ends_at
        is_warned = changes.pop("warned", entitlement.warned and ends_at == entitlement.ends_at)
        changes |= {"status": "active", "ends_at": ends_at, "warned": is_warned}
        changes["due_at"] = _get_next_due_time(periods, addons, is_warned)
        if not entitlement.is_active(now):
            changes["starts_at"] = now
    else:
        changes["status"] = "revoked" if "revoked" in (action, entitlement.status) else "ended"
        changes |= {"ends_at": min(now, entitlement.ends_at), "due_at": None}
    span_columns = {
        "schedule": msgspec.to_builtins(periods),
        "capacity": msgspec.to_builtins(addons),
    }
    entitlement = uow.update(entitlement, **span_columns, **changes)
    if action:
        _record_change(uow, entitlement, action, order_id, reason)
        emit_entitlement_event(uow, action, entitlement, periods, addons)
    return entitlement


def _get_next_due_time(periods: list[Span], addons: list[Span], is_warned: bool) -> datetime:
    end_times = [periods[0].ends_at, *(addon.ends_at for addon in addons)]
    return min(end_times if is_warned else [*end_times, get_expiry_warning_time(periods[-1])])


def _record_change(
    uow: UnitOfWork,
    row: Entitlement,
    action: EntitlementAction,
    order_id: str | None,
    reason: str | None,
) -> None:
    uow.add(
        EntitlementChange(
            uow.generate_id("chg"),
            row.id,
            row.customer_id,
            action,
            row.plan,
            row.ends_at,
            order_id,
            reason,
            uow.now,
        )
    )
