"""The withdrawal lifecycle: the wallet is debited on request; it is then paid or rejected."""

from datetime import datetime
from typing import Literal

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.api.request import build_key_reuse_error
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event
from ledgerhook.processor.ledger.accounts import TREASURY, WITHDRAWALS_PAYABLE, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.ledger.treasury import require_treasury_funds
from ledgerhook.processor.money_movement.wallets.payouts import Payout, payout_requested
from ledgerhook.processor.money_movement.wallets.wallet import (
    draw_wallet_funds,
    get_wallet_state,
    restore_wallet_credits,
)
from ledgerhook.processor.providers.registry import Provider

WithdrawalStatus = Literal["requested", "paid", "rejected"]


class Withdrawal(CustomerRow, frozen=True, gc=False):
    table = "withdrawals"
    resource_name = "withdrawal"
    updatable_columns = frozenset({"status", "decided_at", "reason"})

    id: str
    customer_id: str
    idempotency_key: str
    currency: str
    amount_minor: int
    status: WithdrawalStatus
    created_at: datetime
    decided_at: datetime | None = None
    reason: str | None = None


class WithdrawalView(View):
    id: str
    customer_id: str
    currency: str
    amount_minor: int
    status: WithdrawalStatus
    created_at: datetime
    decided_at: datetime | None
    reason: str | None


_WITHDRAWAL_BY_KEY = Index(Withdrawal, "customer_id", "idempotency_key")
WITHDRAWAL_EVENTS = EventGroup(
    WithdrawalView, "withdrawal.requested", "withdrawal.paid", "withdrawal.rejected"
)
_PROVIDERS_BY_PAUSE = Index(
    Provider, "paused", unprotected="a concurrent pause is ordered after the command"
)
withdrawal_changed: Hook[[UnitOfWork, Withdrawal]] = Hook()
"""Called after a withdrawal has debited the wallet, or its rejection has credited it."""


def request_withdrawal(
    uow: UnitOfWork, customer_id: str, currency: str, amount_minor: int, idempotency_key: str
) -> Withdrawal:
    uow.prefetch_key(_WITHDRAWAL_BY_KEY, (customer_id, idempotency_key))
    wallet_state = get_wallet_state(uow, customer_id, currency)
    if uow.find_rows(_WITHDRAWAL_BY_KEY, (customer_id, idempotency_key)):
        raise build_key_reuse_error()
    payout_requested(uow, Payout(customer_id))
    withdrawal = Withdrawal(
        uow.generate_id("wdr"),
        customer_id,
        idempotency_key,
        currency,
        amount_minor,
        "requested",
        uow.now,
    )
    draw_wallet_funds(uow, wallet_state, amount_minor, withdrawal.id, cash_only=True)
    posting = Posting(get_wallet_account(customer_id), WITHDRAWALS_PAYABLE, amount_minor, currency)
    post_transaction(uow, "withdrawal", ("withdrawal", withdrawal.id), [posting])
    emit_event(uow, "withdrawal.requested", withdrawal.id, withdrawal)
    withdrawal_changed(uow, uow.add(withdrawal))
    return withdrawal


def record_withdrawal_payment(
    uow: UnitOfWork, withdrawal_id: str, reason: str | None, *, force: bool
) -> Withdrawal:
    """Post the withdrawal as paid. `force` skips the checks, for money that was already sent."""
    withdrawal = _decide_withdrawal(uow, withdrawal_id, "paid", reason)
    if not force:
        payout_requested(uow, Payout(withdrawal.customer_id))
        if provider := uow.find_row(_PROVIDERS_BY_PAUSE, True):
            detail = f"Outgoing money is paused for {provider.name}. Resume it, or set force."
            raise ConflictError("provider_paused", detail, provider=provider.name)
        require_treasury_funds(uow, withdrawal.amount_minor, withdrawal.currency)
    posting = Posting(WITHDRAWALS_PAYABLE, TREASURY, withdrawal.amount_minor, withdrawal.currency)
    reference = ("withdrawal", withdrawal.id)
    post_transaction(uow, "withdrawal_paid", reference, [posting], reason=reason)
    _emit_decision_event(uow, withdrawal)
    return withdrawal


def record_withdrawal_rejection(
    uow: UnitOfWork, withdrawal_id: str, reason: str | None
) -> Withdrawal:
    withdrawal = _decide_withdrawal(uow, withdrawal_id, "rejected", reason)
    restore_wallet_credits(uow, withdrawal.customer_id, withdrawal.id, withdrawal.amount_minor)
    wallet = get_wallet_account(withdrawal.customer_id)
    posting = Posting(WITHDRAWALS_PAYABLE, wallet, withdrawal.amount_minor, withdrawal.currency)
    reference = ("withdrawal", withdrawal.id)
    post_transaction(uow, "withdrawal_rejected", reference, [posting], reason=reason)
    _emit_decision_event(uow, withdrawal)
    withdrawal_changed(uow, withdrawal)
    return withdrawal


def _decide_withdrawal(
    uow: UnitOfWork, withdrawal_id: str, status: WithdrawalStatus, reason: str | None
) -> Withdrawal:
    withdrawal = uow.require_row(Withdrawal, withdrawal_id)
    if withdrawal.status != "requested":
        raise ConflictError("already_decided", f"The withdrawal is already {withdrawal.status}.")
    return uow.update(withdrawal, status=status, decided_at=uow.now, reason=reason)


def _emit_decision_event(uow: UnitOfWork, withdrawal: Withdrawal) -> None:
    with derive_event_ids(uow, withdrawal.customer_id, withdrawal.idempotency_key):
        emit_event(uow, f"withdrawal.{withdrawal.status}", withdrawal.id, withdrawal)
