"""The check that every way of paying out a wallet's cash goes through."""

from typing import NamedTuple

from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class Payout(NamedTuple):
    customer_id: str
    refunded_payment_id: str | None = None
    """The top-up's payment if the payout is a refund; None for a withdrawal."""


payout_requested: Hook[[UnitOfWork, Payout]] = Hook()
"""Called before a withdrawal is requested or paid, or a top-up refunded. Raising rejects it."""
