"""Entitlement views for API responses and events."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field

from ledgerhook.processor.commerce.catalog import Limits
from ledgerhook.processor.commerce.entitlements.rows import Entitlement, EntitlementStatus
from ledgerhook.processor.commerce.entitlements.schedule import (
    Span,
    SpanSource,
    combine_limits,
    filter_unexpired_spans,
)
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event, project_fields


class SpanView(View):
    code: str = Field(description="The plan or add-on.")
    version: int
    source: SpanSource
    order_id: str | None
    starts_at: datetime
    ends_at: datetime


class EntitlementView(View):
    id: str
    customer_id: str
    status: EntitlementStatus
    plan: str = Field(description="The current plan.")
    starts_at: datetime
    ends_at: datetime
    limits: Limits = Field(description="Current limits, with add-ons. Null is unlimited.")
    periods: list[SpanView] = Field(description="The current and future periods.")
    addons: list[SpanView]

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Entitlement) -> Self:
        """Build the view as of `uow.now`, even if `expire_entitlements` has not updated `row`."""
        periods, addons = (
            filter_unexpired_spans(row.periods, uow.now),
            filter_unexpired_spans(row.addons, uow.now),
        )
        return cls.from_row(
            row, **get_effective_state(row, periods, addons), periods=periods, addons=addons
        )


def get_effective_state(
    row: Entitlement, periods: list[Span], addons: list[Span]
) -> dict[str, Any]:
    return {
        "status": "ended" if row.status == "active" and not periods else row.status,
        "plan": periods[0].code if periods else row.plan,
        "limits": combine_limits(periods, addons),
    }


def emit_entitlement_event(
    uow: UnitOfWork, event_suffix: str, row: Entitlement, periods: list[Span], addons: list[Span]
) -> None:
    emit_event(
        uow,
        f"entitlement.{event_suffix}",
        row.id,
        row,
        **get_effective_state(row, periods, addons),
        periods=[project_fields(SpanView, span) for span in periods],
        addons=[project_fields(SpanView, span) for span in addons],
    )


ENTITLEMENT_EVENTS = EventGroup(
    EntitlementView,
    "entitlement.started",
    "entitlement.extended",
    "entitlement.changed",
    "entitlement.shortened",
    "entitlement.ending",
    "entitlement.ended",
    "entitlement.revoked",
)
