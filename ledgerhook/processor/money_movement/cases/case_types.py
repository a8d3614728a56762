"""How a case type and its actions are defined. `wiring.py` lists the definitions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ledgerhook.processor.base.hooks import Registry
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.cases.rows import Case

UnappliedClass = Literal[
    "mismatch",
    "double_payment",
    "underpayment",
    "overpayment",
    "wallet_unavailable",
    "unfulfillable",
]
CaseTypeName = Literal[
    UnappliedClass,
    "duplicate",
    "webhook_parked",
    "manual_refund",
    "refund_unresolved",
    "refund_failed",
    "refund_omitted",
    "provider_balance_insufficient",
    "charge_unresolved",
    "notification_unconfirmed",
    "dispute",
    "customer_debt",
    "reward_debt",
    "loss",
    "fund_shortfall",
    "fulfillment_failed",
    "undeliverable_not_refunded",
    "verify_failed",
    "payment_lost",
    "restore_review",
    "payments_unmatched",
    "additional_capture",
]
Action = Literal[
    "refund",
    "credit_wallet",
    "write_off",
    "collect",
    "confirm_refund",
    "fail_refund",
    "retry",
    "dismiss",
]


@dataclass(frozen=True)
class CaseAction:
    name: Action
    execute: Callable[[UnitOfWork, Case, str], object]
    """Called with the open case and the operator's note. Resolves the case if nothing remains."""
    is_available: Callable[[UnitOfWork, Case], bool] = lambda _uow, _case: True


@dataclass(frozen=True)
class CaseType:
    name: CaseTypeName
    actions: tuple[CaseAction, ...]
    """In the order in which the API lists them."""
    queue: str | None = None
    """A dead-lettered job of this queue opens the case, and resolving the case deletes that job."""
    summary_template: str = ""
    """The summary of that job's case, with the fields `provider` and `amount`."""


CASE_TYPES: Registry[str, CaseType] = Registry()
"""A stored case may have a type that is missing here, if a newer version opened it."""
