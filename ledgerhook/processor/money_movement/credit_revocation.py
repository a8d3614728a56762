"""Revoking a promotional credit: what is left is written off, and what was spent becomes a debt.

A revoked credit is also expired, so an amount that an order later returns to it cannot be spent.
"""

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import (
    PROMOTIONS,
    WRITE_OFFS,
    get_debt_account,
    get_wallet_account,
)
from ledgerhook.processor.ledger.posting import Posting, TransactionType, post_transaction
from ledgerhook.processor.money_movement.cases.case_types import CaseAction, CaseType
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.cases.rows import Case
from ledgerhook.processor.money_movement.wallets.rows import (
    DRAWS_BY_CREDIT,
    Credit,
    CreditRevocation,
)
from ledgerhook.processor.money_movement.wallets.wallet import (
    build_insufficient_funds_error,
    draw_wallet_funds,
    get_wallet_state,
)


def revoke_credit(uow: UnitOfWork, credit: Credit) -> list[Posting]:
    """Revoke `credit`, and return the postings for the caller to post."""
    customer_id, currency = credit.customer_id, credit.currency
    draws = uow.find_rows(DRAWS_BY_CREDIT, (customer_id, credit.id))
    # What an operator's adjustment removed was not spent.
    spent_minor = sum(draw.amount_minor for draw in draws if not draw.taker_id.startswith("adj_"))
    uow.update(credit, free_minor=0, expires_at=uow.now)
    revocation = CreditRevocation(
        credit.id, customer_id, currency, credit.expires_at, credit.free_minor
    )
    _set_debt(uow, uow.add(revocation), spent_minor, "revoked")
    return [
        Posting(get_wallet_account(customer_id), PROMOTIONS, credit.free_minor, currency),
        Posting(get_debt_account(customer_id), PROMOTIONS, spent_minor, currency),
    ]


def reinstate_credit(uow: UnitOfWork, revocation: CreditRevocation) -> list[Posting]:
    """Undo `revocation`, and return the postings for the caller to post."""
    customer_id, currency = revocation.customer_id, revocation.currency
    credit = uow.require_row(Credit, revocation.id)
    free_minor = credit.free_minor + revocation.forfeited_minor
    uow.update(credit, free_minor=free_minor, expires_at=revocation.original_expires_at)
    _set_debt(uow, revocation, 0, "reinstated")
    uow.delete(revocation)
    returned_minor = revocation.forfeited_minor + revocation.collected_minor
    return [
        Posting(PROMOTIONS, get_wallet_account(customer_id), returned_minor, currency),
        Posting(PROMOTIONS, get_debt_account(customer_id), revocation.debt_minor, currency),
    ]


def offset_returned_credit(uow: UnitOfWork, credit: Credit) -> None:
    """If `credit` is revoked, cancel the debt for the amount that an order has returned to it.

    The part of that debt that was already collected goes back to the wallet as cash.
    """
    if not (revocation := uow.get(CreditRevocation, credit.id)):
        return
    cancelled_minor = min(credit.free_minor, revocation.debt_minor)
    repaid_minor = min(credit.free_minor - cancelled_minor, revocation.collected_minor)
    revocation = uow.update(
        revocation,
        forfeited_minor=revocation.forfeited_minor + credit.free_minor,
        collected_minor=revocation.collected_minor - repaid_minor,
    )
    _set_debt(uow, revocation, revocation.debt_minor - cancelled_minor, "credit_returned")
    postings = [
        Posting(PROMOTIONS, get_debt_account(credit.customer_id), cancelled_minor, credit.currency),
        Posting(PROMOTIONS, get_wallet_account(credit.customer_id), repaid_minor, credit.currency),
    ]
    _post_debt_change(uow, "reward", revocation, *postings)


def _collect_debt(uow: UnitOfWork, case: Case, _note: str) -> None:
    revocation = uow.require_row(CreditRevocation, case.subject_id)
    customer_id, currency = revocation.customer_id, revocation.currency
    wallet_state = get_wallet_state(uow, customer_id, currency)
    amount_minor = min(revocation.debt_minor, wallet_state.cash_minor)
    if not amount_minor:
        raise build_insufficient_funds_error(revocation.debt_minor, 0)
    draw_wallet_funds(uow, wallet_state, amount_minor, case.id, cash_only=True)
    uow.update(revocation, collected_minor=revocation.collected_minor + amount_minor)
    accounts = get_wallet_account(customer_id), get_debt_account(customer_id)
    _post_debt_change(
        uow, "debt_collection", revocation, Posting(*accounts, amount_minor, currency)
    )
    _set_debt(uow, revocation, revocation.debt_minor - amount_minor, "collect")


def _write_off_debt(uow: UnitOfWork, case: Case, _note: str) -> None:
    revocation = uow.require_row(CreditRevocation, case.subject_id)
    debt_account = get_debt_account(revocation.customer_id)
    posting = Posting(WRITE_OFFS, debt_account, revocation.debt_minor, revocation.currency)
    _post_debt_change(uow, "write_off", revocation, posting)
    _set_debt(uow, revocation, 0, "write_off")


def _post_debt_change(
    uow: UnitOfWork, type: TransactionType, revocation: CreditRevocation, *postings: Posting
) -> None:
    reason = f"the debt left by revoking {revocation.id}"
    post_transaction(uow, type, ("debt", uow.generate_id("debt")), postings, reason=reason)


def _set_debt(
    uow: UnitOfWork, revocation: CreditRevocation, debt_minor: int, resolution: str
) -> None:
    """Set `debt_minor`, and keep the debt's case open while it is positive."""
    uow.update(revocation, debt_minor=debt_minor)
    if not debt_minor:
        resolve_case_if_open(uow, "reward_debt", revocation.id, resolution)
        return
    amount = format_amount(debt_minor, revocation.currency)
    summary = f"The customer had already spent {amount} of a reward that was revoked."
    open_case(uow, "reward_debt", revocation.id, summary, owner=revocation, debt_minor=debt_minor)


REWARD_DEBT_CASE_TYPE = CaseType(
    "reward_debt", (CaseAction("collect", _collect_debt), CaseAction("write_off", _write_off_debt))
)
