"""Payment reversals. One is never rejected: it debits the accounts that now hold the money.

The sources are debited in a fixed order and credited in the reverse order, so the balances depend
on the total reversed, not on the order in which refunds and disputes were reported.
"""

from msgspec.structs import replace

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import (
    PLATFORM,
    UNAPPLIED,
    WRITE_OFFS,
    get_clearing_account,
    get_debt_account,
    get_wallet_account,
)
from ledgerhook.processor.ledger.posting import Posting, TransactionType, post_transaction
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.cases.unapplied import (
    adjust_unapplied_amount,
    get_unapplied_case,
)
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.order_totals import is_topup_payment, sync_order
from ledgerhook.processor.money_movement.refunds.rows import PaymentReversal
from ledgerhook.processor.money_movement.wallets.wallet import (
    draw_wallet_funds,
    get_wallet_state,
    restore_wallet_credits,
)

_SOURCE_FIELDS = ("case_minor", "order_minor", "wallet_minor", "debt_minor", "loss_minor")


def get_payment_reversal(uow: UnitOfWork, payment: Payment) -> PaymentReversal:
    return uow.get(PaymentReversal, payment.id) or PaymentReversal(payment.id, payment.customer_id)


def apply_payment_reversal(uow: UnitOfWork, payment: Payment, cause: str) -> list[Posting]:
    """Update the sources to match `payment.refunded_minor` plus `payment.disputed_minor`.

    Return the postings for the caller to post. `cause` is the resolution of a case whose amount
    reaches zero.
    """
    old_reversal = get_payment_reversal(uow, payment)
    debited_amounts = {source: getattr(old_reversal, source) for source in _SOURCE_FIELDS}
    delta_minor = payment.refunded_minor + payment.disputed_minor - sum(debited_amounts.values())
    if delta_minor >= 0:
        shares = _allocate_amount(
            delta_minor, _get_source_limits(uow, payment, old_reversal, delta_minor)
        )
    else:
        restored_amounts = _allocate_amount(-delta_minor, dict(reversed(debited_amounts.items())))
        shares = {source: -share_minor for source, share_minor in restored_amounts.items()}
    new_reversal = uow.upsert_row(
        replace(
            old_reversal,
            **{source: debited_amounts[source] + shares[source] for source in _SOURCE_FIELDS},
        )
    )

    if shares["case_minor"]:
        adjust_unapplied_amount(uow, payment, -shares["case_minor"], cause)
    if shares["wallet_minor"] > 0:
        _draw_from_wallet(uow, payment, shares["wallet_minor"])
    elif shares["wallet_minor"] < 0:
        restore_wallet_credits(uow, payment.customer_id, payment.id, -shares["wallet_minor"])
    _sync_reversal_cases(uow, payment, old_reversal, new_reversal)
    sync_order(uow, payment)

    customer_id, clearing_account = payment.customer_id, get_clearing_account(payment.provider)
    accounts = (
        UNAPPLIED,
        PLATFORM,
        get_wallet_account(customer_id),
        get_debt_account(customer_id),
        WRITE_OFFS,
    )
    return [
        Posting(account, clearing_account, shares[source], payment.currency)
        for source, account in zip(_SOURCE_FIELDS, accounts, strict=True)
    ]


def _get_source_limits(
    uow: UnitOfWork, payment: Payment, reversal: PaymentReversal, requested_minor: int
) -> dict[str, int]:
    """Return the maximum debit per source for `payment`, in minor units, net of `reversal`."""
    case = get_unapplied_case(uow, payment)
    order_limit_minor, wallet_limit_minor = 0, payment.credited_minor
    if is_topup_payment(uow.require_row(Order, payment.order_id), payment):
        wallet_limit_minor = payment.received_minor
    elif case is None:
        order_limit_minor = payment.received_minor - payment.credited_minor - reversal.order_minor
    wallet_limit_minor = max(0, wallet_limit_minor - reversal.wallet_minor - reversal.debt_minor)
    unspent_minor = wallet_limit_minor and min(
        wallet_limit_minor,
        get_wallet_state(uow, payment.customer_id, payment.currency).cash_minor,
    )
    limits = (
        case.amount_minor if case else 0,
        order_limit_minor,
        unspent_minor,
        wallet_limit_minor - unspent_minor,
        requested_minor,
    )
    return dict(zip(_SOURCE_FIELDS, limits, strict=True))


def _allocate_amount(amount_minor: int, limits: dict[str, int]) -> dict[str, int]:
    shares = {}
    for source, limit_minor in limits.items():
        shares[source] = min(amount_minor, limit_minor)
        amount_minor -= shares[source]
    return shares


def _draw_from_wallet(uow: UnitOfWork, payment: Payment, amount_minor: int) -> None:
    wallet_state = get_wallet_state(uow, payment.customer_id, payment.currency)
    draw_wallet_funds(uow, wallet_state, amount_minor, payment.id, cash_only=True)


def _sync_reversal_cases(
    uow: UnitOfWork, payment: Payment, old_reversal: PaymentReversal, new_reversal: PaymentReversal
) -> None:
    if new_reversal.debt_minor != old_reversal.debt_minor:
        _sync_debt_case(uow, payment, new_reversal.debt_minor, "returned_by_provider")
    if new_reversal.loss_minor > old_reversal.loss_minor:
        loss_amount = format_amount(new_reversal.loss_minor, payment.currency)
        summary = f"{payment.provider} reversed {loss_amount} that no account covers. It is a loss."
        open_case(
            uow, "loss", payment.id, summary, payment=payment, loss_minor=new_reversal.loss_minor
        )
    elif old_reversal.loss_minor and not new_reversal.loss_minor:
        resolve_case_if_open(uow, "loss", payment.id, "returned_by_provider")


def _sync_debt_case(uow: UnitOfWork, payment: Payment, debt_minor: int, resolution: str) -> None:
    if debt_minor:
        debt_amount = format_amount(debt_minor, payment.currency)
        summary = f"{payment.provider} reversed {debt_amount} that the customer had already spent."
        open_case(uow, "customer_debt", payment.id, summary, payment=payment, debt_minor=debt_minor)
    else:
        resolve_case_if_open(uow, "customer_debt", payment.id, resolution)


def collect_debt(uow: UnitOfWork, payment: Payment, limit_minor: int) -> int:
    """Collect up to `limit_minor` of the debt of `payment` from the wallet; return the amount."""
    reversal = get_payment_reversal(uow, payment)
    amount_minor = min(reversal.debt_minor, limit_minor)
    if amount_minor:
        cash_minor = get_wallet_state(uow, payment.customer_id, payment.currency).cash_minor
        amount_minor = min(amount_minor, cash_minor)
    if amount_minor:
        _draw_from_wallet(uow, payment, amount_minor)
        uow.update(reversal, wallet_minor=reversal.wallet_minor + amount_minor)
        _reduce_debt(uow, payment, amount_minor, is_collected=True)
    return amount_minor


def write_off_debt(uow: UnitOfWork, payment: Payment) -> None:
    reversal = get_payment_reversal(uow, payment)
    uow.update(reversal, loss_minor=reversal.loss_minor + reversal.debt_minor)
    _reduce_debt(uow, payment, reversal.debt_minor, is_collected=False)


def _reduce_debt(
    uow: UnitOfWork, payment: Payment, amount_minor: int, *, is_collected: bool
) -> None:
    reversal = get_payment_reversal(uow, payment)
    reversal = uow.update(reversal, debt_minor=reversal.debt_minor - amount_minor)
    payer_account = get_wallet_account(payment.customer_id) if is_collected else WRITE_OFFS
    posting = Posting(
        payer_account, get_debt_account(payment.customer_id), amount_minor, payment.currency
    )
    reference = ("debt", f"{payment.id}:{uow.generate_id('debt')}")
    type: TransactionType = "debt_collection" if is_collected else "write_off"
    post_transaction(uow, type, reference, [posting], reason=f"the debt left by {payment.id}")
    _sync_debt_case(uow, payment, reversal.debt_minor, "collect" if is_collected else "write_off")
