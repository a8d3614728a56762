"""Referral rewards. Both sides keep theirs while the invitee's qualifying payment stays paid."""

from datetime import timedelta

from ledgerhook.processor.commerce.referrals import Referral, ReferralProgram, find_order_referral
from ledgerhook.processor.infrastructure.db.loaders import SumQuery, get_lock_name_for_customer_key
from ledgerhook.processor.infrastructure.db.rows import get_customer_lock_name
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.ledger.accounts import PROMOTIONS, get_wallet_account
from ledgerhook.processor.ledger.history import ENTRIES_BY_TRANSACTION
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.credit_revocation import reinstate_credit, revoke_credit
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.wallets.rows import (
    Credit,
    CreditRevocation,
    build_credit_id,
)
from ledgerhook.processor.money_movement.wallets.wallet import grant_wallet_credit
from ledgerhook.processor.money_movement.withdrawals.lifecycle import Withdrawal
from ledgerhook.sql import load_queries


def _get_payment_term(payment: Payment) -> tuple[tuple[str, str], int]:
    net_minor = payment.received_minor - payment.refunded_minor - payment.lost_minor
    return (payment.customer_id, payment.currency), net_minor


def _get_withdrawal_term(withdrawal: Withdrawal) -> tuple[tuple[str, str], int] | None:
    key = withdrawal.customer_id, withdrawal.currency
    return None if withdrawal.status == "rejected" else (key, -withdrawal.amount_minor)


_WITHDRAWAL_COUNT = SumQuery(
    load_queries("commerce")["has_withdrawal"],
    {Withdrawal: lambda withdrawal: (withdrawal.customer_id, 1)},
    get_lock_name_for_customer_key,
)
_NET_PAYMENT_SUM = SumQuery(
    load_queries("commerce")["sum_net_payments"],
    {Payment: _get_payment_term, Withdrawal: _get_withdrawal_term},
    get_lock_name_for_customer_key,
)


def grant_referral_rewards(uow: UnitOfWork, order: Order) -> None:
    referral = find_order_referral(uow, order) if order.external_minor else None
    if not referral or referral.status != "waiting":
        return
    program, currency = uow.require_row(ReferralProgram, 1), order.currency
    postings = [
        Posting(PROMOTIONS, get_wallet_account(customer_id), reward.get(currency, 0), currency)
        for customer_id, reward in (
            (referral.referrer_id, program.referrer_reward),
            (referral.customer_id, program.invitee_reward),
        )
    ]
    reward_minor = sum(posting.amount_minor for posting in postings)
    minimum_minor = (program.minimum_paid or {}).get(currency, reward_minor)
    if _get_retained_amount(order) < minimum_minor:
        return
    uow.acquire_lock(get_customer_lock_name(referral.referrer_id))
    lifetime_days = program.expires_in_days
    expires_at = uow.now + timedelta(days=lifetime_days) if lifetime_days else None
    if transaction := grant_wallet_credit(
        uow, "reward", ("referral", order.id), postings, promotional=True, expires_at=expires_at
    ):
        referral = uow.update(
            referral,
            status="rewarded",
            order_id=order.id,
            reward_id=transaction.id,
            minimum_minor=minimum_minor,
        )
        emit_event(uow, "referral.rewarded", referral.customer_id, referral)
    else:
        uow.update(referral, status="unrewarded", order_id=order.id)


def sync_rewards_with_reversal(uow: UnitOfWork, _previous_order: Order, order: Order) -> None:
    _sync_rewards(uow, find_order_referral(uow, order))


def sync_rewards_with_withdrawal(uow: UnitOfWork, withdrawal: Withdrawal) -> None:
    _sync_rewards(uow, uow.get(Referral, withdrawal.customer_id))


def _sync_rewards(uow: UnitOfWork, referral: Referral | None) -> None:
    """Revoke or reinstate the rewards of `referral`, if its qualification has changed."""
    if not referral or not referral.reward_id:
        return
    is_qualified = _is_qualified(uow, referral)
    if is_qualified == (referral.status == "rewarded"):
        return
    credit_ids = [
        build_credit_id(referral.reward_id, customer_id)
        for customer_id in (referral.referrer_id, referral.customer_id)
    ]
    if is_qualified:
        revocations = uow.get_rows(CreditRevocation, credit_ids)
        if not revocations:  # 0.1.0 revoked them, and did not record the amounts
            return
        postings = [posting for row in revocations for posting in reinstate_credit(uow, row)]
    else:
        credits = uow.get_rows(Credit, credit_ids)
        postings = [posting for credit in credits for posting in revoke_credit(uow, credit)]
    referral = uow.update(referral, status="rewarded" if is_qualified else "revoked")
    reference_type = "referral" if is_qualified else "referral_revocation"
    reference_id = f"{referral.order_id}:{uow.generate_id(referral.status)}"
    post_transaction(uow, "reward", (reference_type, reference_id), postings)
    emit_event(uow, f"referral.{referral.status}", referral.customer_id, referral)


def _get_retained_amount(order: Order) -> int:
    """Return what a provider paid for `order`, less refunds and lost disputes."""
    returned_minor = order.refunded_minor - order.wallet_refunded_minor + order.lost_minor
    return order.paid_minor - order.wallet_minor - returned_minor


def _is_qualified(uow: UnitOfWork, referral: Referral) -> bool:
    order = uow.require_row(Order, referral.order_id)
    if order.is_reversed:
        return False
    minimum_minor = referral.minimum_minor
    if minimum_minor is None:
        entries = uow.find_rows(ENTRIES_BY_TRANSACTION, referral.reward_id)
        reward_minor = sum(entry.amount_minor for entry in entries if not entry.customer_id)
        minimum_minor = min(reward_minor, order.paid_minor - order.wallet_minor)
    retained_minor = _get_retained_amount(order)
    # A withdrawal can also return a top-up. The sum reads the customer's whole history.
    if order.operation == "topup" and uow.get_sum(_WITHDRAWAL_COUNT, order.customer_id):
        net_minor = uow.get_sum(_NET_PAYMENT_SUM, (order.customer_id, order.currency))
        retained_minor = min(retained_minor, net_minor)
    return retained_minor >= max(1, minimum_minor)
