"""Funds, their movements, and each member's share of an expense."""

from datetime import datetime
from typing import Literal

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.ledger.accounts import Account

MovementType = Literal["income", "refund", "refund_reversal", "expense", "correction"]
AllocationMode = Literal["even", "random"]


def get_fund_lock_name(name: str) -> str:
    """Return the lock required to decrease a member's balance. Contributions do not take it."""
    return "fund:" + name


def get_fund_account(name: str) -> Account:
    return Account("fund", name)


class Fund(Row, frozen=True, gc=False):
    """Immutable, so it is read without a lock."""

    table = "funds"
    resource_name = "fund"
    key = "name"

    name: str
    currency: str
    created_at: datetime


class Movement(Row, frozen=True, gc=False):
    table = "fund_movements"

    id: str
    fund_name: str
    type: MovementType
    currency: str
    amount_minor: int
    """Positive for an inflow."""
    transaction_id: str
    posted_at: datetime
    customer_id: str | None = None
    order_id: str | None = None
    payment_id: str | None = None
    reason: str | None = None
    mode: AllocationMode | None = None
    seed: str | None = None
    allocation_count: int = 0
    corrects_id: str | None = None


class Allocations(Row, frozen=True, gc=False):
    """All allocation rows of one movement, held as one object because there can be very many."""

    table = ""
    key = None

    movement_id: str
    fund_name: str
    shares: dict[str, int]
    """Minor units by member; negative for a correction."""


CORRECTION_BY_EXPENSE = Index(Movement, "corrects_id", unique="corrected_once")
