"""The catalog terms of an order.

The order stores a copy, so settlement needs no catalog lookup and later versions do not affect it.
"""

from typing import Any, Self

import msgspec

from ledgerhook.processor.commerce.catalog import CatalogVersion, Limits
from ledgerhook.processor.commerce.proration import DAY_SECONDS
from ledgerhook.processor.money_movement.records.orders import Order


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    plan: str
    version: int
    """The version of `addon` if it is set, otherwise of `plan`."""
    seconds: int
    limits: Limits = {}
    addon: str | None = None
    entitlement_id: str | None = None
    replaces: dict[str, int] | None = None
    """For an immediate plan change: the id of each order whose payment is traded in, mapped to
    the amount that creating this order withholds from its refunds.
    """
    carried_minor: int = 0
    """The part of the discount that is the unused value of the replaced periods."""

    @classmethod
    def from_plan(cls, plan: CatalogVersion, days: int | None = None, **extra_fields: Any) -> Self:
        period_seconds = (days or plan.period_days) * DAY_SECONDS
        return cls(plan.code, plan.version, period_seconds, plan.limits, **extra_fields)

    @classmethod
    def from_order(cls, order: Order) -> Self:
        return msgspec.convert(order.terms, cls)

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields
