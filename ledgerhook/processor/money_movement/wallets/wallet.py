"""Wallet state, and the granting, drawing and restoring of credit."""

import heapq
from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

import msgspec

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.loaders import SumQuery, get_lock_name_for_customer_key
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import get_wallet_account
from ledgerhook.processor.ledger.balances import CUSTOMER_SUM, get_customer_balance
from ledgerhook.processor.ledger.posting import (
    Posting,
    Transaction,
    TransactionType,
    post_transaction,
)
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.wallets.rows import (
    DRAWS_BY_CONSUMER,
    Credit,
    CreditDraw,
    WalletHold,
    build_credit_id,
)
from ledgerhook.processor.money_movement.wallets.unspent_credits import (
    UNSPENT_CREDIT_SUM,
    CreditKey,
    get_spending_order,
    get_unspent_total,
    iterate_unspent_credits,
)
from ledgerhook.sql import load_queries


def _get_order_reservation(order: Order) -> tuple[Any, int] | None:
    return ((order.customer_id, order.currency), order.wallet_minor) if order.is_open else None


def _get_hold_reservation(hold: WalletHold) -> tuple[Any, int]:
    return (hold.customer_id, hold.currency), hold.amount_minor


_RESERVED_SUM = SumQuery(
    load_queries("wallets")["sum_reserved_amounts"],
    {Order: _get_order_reservation, WalletHold: _get_hold_reservation},
    get_lock_name_for_customer_key,
)


class WalletState(msgspec.Struct, frozen=True):
    customer_id: str
    currency: str
    balance_minor: int
    reserved_minor: int
    expired_minor: int
    """Expired but not yet written off."""
    promotional_minor: int
    expiring_cash_minor: int

    @property
    def available_minor(self) -> int:
        return max(0, self.balance_minor - self.reserved_minor - self.expired_minor)

    @property
    def non_expiring_cash_minor(self) -> int:
        """Cash that does not expire, such as that from a top-up."""
        return max(0, self.cash_minor - self.expiring_cash_minor)

    @property
    def cash_minor(self) -> int:
        """The amount that can be paid out."""
        return max(0, self.available_minor - self.promotional_minor)


def prefetch_wallet(uow: UnitOfWork, customer_id: str, currency: str) -> None:
    uow.prefetch_key(_RESERVED_SUM, (customer_id, currency))
    uow.prefetch_key(UNSPENT_CREDIT_SUM, (customer_id, currency))
    uow.prefetch_key(CUSTOMER_SUM, (customer_id, "customer_wallet", currency))


def get_wallet_state(uow: UnitOfWork, customer_id: str, currency: str) -> WalletState:
    prefetch_wallet(uow, customer_id, currency)
    key = (customer_id, currency)
    balance_minor = get_customer_balance(uow, get_wallet_account(customer_id), currency)
    promotional_minor, expired_promotional_minor = _sum_credits(uow, (*key, True))
    expiring_cash_minor, expired_cash_minor = _sum_credits(uow, (*key, False))
    return WalletState(
        *key,
        balance_minor,
        uow.get_sum(_RESERVED_SUM, key),
        expired_promotional_minor + expired_cash_minor,
        promotional_minor,
        expiring_cash_minor,
    )


def _sum_credits(uow: UnitOfWork, key: CreditKey) -> tuple[int, int]:
    """Return the spendable amount and the expired amount of the unspent credits of `key`."""
    if not (total_minor := get_unspent_total(uow, key)):
        return 0, 0
    credits = iterate_unspent_credits(uow, key)
    expired_credits = takewhile(lambda credit: credit.is_expired(uow.now), credits)
    expired_minor = sum(credit.free_minor for credit in expired_credits)
    return total_minor - expired_minor, expired_minor


def build_insufficient_funds_error(requested_minor: int, available_minor: int) -> ConflictError:
    detail = f"The wallet has {available_minor} available, but {requested_minor} is required."
    return ConflictError("insufficient_funds", detail, available_minor=available_minor)


def draw_wallet_funds(
    uow: UnitOfWork,
    wallet_state: WalletState,
    amount_minor: int,
    consumer_id: str,
    *,
    cash_only: bool = False,
) -> None:
    """Draw `amount_minor` from the wallet's credits; the caller holds or debits the amount.

    Credits are drawn in order of expiry, and non-expiring cash last. `cash_only` excludes
    promotional credit, and is required wherever the amount leaves as money.
    """
    limit_minor = wallet_state.cash_minor if cash_only else wallet_state.available_minor
    if amount_minor > limit_minor:
        raise build_insufficient_funds_error(amount_minor, limit_minor)
    customer_id = wallet_state.customer_id
    credits_by_type = [
        iterate_unspent_credits(uow, (customer_id, wallet_state.currency, promotional))
        for promotional in ((False,) if cash_only else (False, True))
    ]
    for credit in heapq.merge(*credits_by_type, key=get_spending_order):
        if not amount_minor:
            return
        if not credit.is_expired(uow.now):
            drawn_minor = min(amount_minor, credit.free_minor)
            amount_minor -= drawn_minor
            uow.update(credit, free_minor=credit.free_minor - drawn_minor)
            draw_id = uow.generate_id("drw")
            uow.add(CreditDraw(draw_id, customer_id, consumer_id, credit.id, drawn_minor))


def restore_wallet_credits(
    uow: UnitOfWork, customer_id: str, consumer_id: str, amount_minor: int
) -> None:
    """Undo up to `amount_minor` of draws. Credit is restored before cash, so none becomes cash."""
    draws = uow.find_rows(DRAWS_BY_CONSUMER, (customer_id, consumer_id))
    uow.get_rows(Credit, (draw.credit_id for draw in draws))
    for draw in reversed(draws):
        restored_minor = min(amount_minor, draw.amount_minor)
        amount_minor -= restored_minor
        credit = uow.require_row(Credit, draw.credit_id)
        uow.update(credit, free_minor=credit.free_minor + restored_minor)
        uow.update(draw, amount_minor=draw.amount_minor - restored_minor)


def grant_wallet_credit(
    uow: UnitOfWork,
    type: TransactionType,
    reference: tuple[str, str],
    postings: Sequence[Posting],
    *,
    promotional: bool,
    expires_at: datetime | None = None,
    reason: str | None = None,
) -> Transaction | None:
    """Post `postings`, one per wallet, with a `Credit` if `promotional` or `expires_at` is set."""
    transaction = post_transaction(uow, type, reference, postings, reason=reason)
    if transaction and (promotional or expires_at):
        for posting in postings:
            if posting.amount_minor and (customer_id := posting.credit.customer_id):
                credit_fields = posting.currency, promotional, expires_at, posting.amount_minor
                uow.add(
                    Credit(
                        build_credit_id(transaction.id, customer_id), customer_id, *credit_fields
                    )
                )
    return transaction
