"""Entitlements and their history."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from ledgerhook.processor.commerce.entitlements.schedule import Span
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow

EntitlementStatus = Literal["active", "ended", "revoked"]
EntitlementAction = Literal["started", "extended", "changed", "shortened", "ended", "revoked"]


class Entitlement(CustomerRow, frozen=True, gc=False):
    table = "entitlements"
    resource_name = "entitlement"
    updatable_columns = frozenset(
        {"plan", "status", "starts_at", "ends_at", "due_at", "warned", "schedule", "capacity"}
    )

    id: str
    customer_id: str
    plan: str
    """The most recently selected plan, which extensions use. The current period's plan may differ.
    """
    status: EntitlementStatus
    starts_at: datetime
    ends_at: datetime
    due_at: datetime | None
    """When the next time-based event is due."""
    warned: bool
    schedule: list[Any]
    capacity: list[Any]

    @property
    def periods(self) -> list[Span]:
        return msgspec.convert(self.schedule, list[Span])

    @property
    def addons(self) -> list[Span]:
        return msgspec.convert(self.capacity, list[Span]) if self.capacity else []

    def is_active(self, now: datetime) -> bool:
        return self.status == "active" and self.ends_at > now


class EntitlementChange(CustomerRow, frozen=True, gc=False):
    table = "entitlement_changes"

    id: str
    entitlement_id: str
    customer_id: str
    action: EntitlementAction
    plan: str
    ends_at: datetime
    order_id: str | None
    reason: str | None
    created_at: datetime


ENTITLEMENTS_BY_CUSTOMER = Index(Entitlement, "customer_id")
