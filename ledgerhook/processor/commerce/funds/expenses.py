"""Fund expenses and their corrections."""

import secrets
from typing import Any, NamedTuple

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.commerce.funds.contributions import require_currency
from ledgerhook.processor.commerce.funds.members import get_member_balances, get_sums_by_member
from ledgerhook.processor.commerce.funds.models import (
    ExpenseRequest,
    MovementSummary,
    PreviewRequest,
)
from ledgerhook.processor.commerce.funds.rows import (
    CORRECTION_BY_EXPENSE,
    Allocations,
    Fund,
    Movement,
    get_fund_account,
    get_fund_lock_name,
)
from ledgerhook.processor.commerce.funds.shares import allocate_even_shares, sample_members
from ledgerhook.processor.infrastructure.db.loaders import SumQuery
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event
from ledgerhook.processor.ledger.accounts import TREASURY
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.ledger.treasury import require_treasury_funds
from ledgerhook.sql import load_queries

FUND_EVENTS = EventGroup(MovementSummary, "fund.spent", "fund.corrected")

# No lock name: allocations are immutable, and an expense's id is unknown until it commits.
_EXPENSE_SHARES = SumQuery(load_queries("funds")["list_expense_shares"], {}, None)


class ExpensePlan(NamedTuple):
    balance_minor: int
    seed: str | None
    shares: dict[str, int]


def plan_expense(uow: UnitOfWork, fund: Fund, request: PreviewRequest) -> ExpensePlan:
    require_currency(fund, request.currency or fund.currency)
    member_balances, amount_minor = get_member_balances(uow, fund.name), request.amount_minor
    balance_minor = sum(member_balances.values())
    if amount_minor > balance_minor:
        raise ConflictError(
            "insufficient_fund_balance",
            f"The fund holds {format_amount(balance_minor, fund.currency)},"
            f" which does not cover {format_amount(amount_minor, fund.currency)}.",
            balance_minor=balance_minor,
            amount_minor=amount_minor,
        )
    if not request.force:
        require_treasury_funds(uow, amount_minor, fund.currency)
    seed = None
    if request.mode == "random":
        seed = request.seed or secrets.token_hex(16)
        member_balances = sample_members(
            amount_minor, member_balances, request.member_count or 1, seed
        )
    return ExpensePlan(balance_minor, seed, allocate_even_shares(amount_minor, member_balances))


def post_expense(
    uow: UnitOfWork, fund_name: str, request: ExpenseRequest
) -> tuple[Movement, dict[str, int]]:
    fund = uow.require_row(Fund, fund_name)
    plan = plan_expense(uow, fund, request)
    expense = _post_allocated_movement(
        uow, fund, plan.shares, request.reason, mode=request.mode, seed=plan.seed
    )
    return expense, plan.shares


def require_movement(uow: UnitOfWork, fund_name: str, movement_id: str) -> Movement:
    movement = uow.get(Movement, movement_id)
    if movement is None or movement.fund_name != fund_name:
        raise NotFoundError("movement", movement_id)
    return movement


def post_expense_correction(
    uow: UnitOfWork, fund_name: str, expense_id: str, reason: str
) -> tuple[Movement, dict[str, int]]:
    fund = uow.require_row(Fund, fund_name)
    uow.acquire_lock(get_fund_lock_name(fund_name))
    expense = require_movement(uow, fund_name, expense_id)
    if expense.type != "expense":
        detail = "Only an expense can be corrected. To reverse an income, refund its payment."
        raise ConflictError("not_an_expense", detail, movement_type=expense.type)
    if correction := uow.find_row(CORRECTION_BY_EXPENSE, expense.id):
        detail = f"The expense was already corrected by {correction.id}."
        raise ConflictError("already_corrected", detail, correction_id=correction.id)
    shares = {
        member: -share_minor
        for member, share_minor in get_sums_by_member(uow, _EXPENSE_SHARES, expense.id).items()
    }
    return _post_allocated_movement(uow, fund, shares, reason, corrected_expense=expense), shares


def _post_allocated_movement(
    uow: UnitOfWork,
    fund: Fund,
    shares: dict[str, int],
    reason: str,
    corrected_expense: Movement | None = None,
    **allocation_fields: Any,
) -> Movement:
    movement_id, spent_minor = uow.generate_id("mov"), sum(shares.values())
    transaction = post_transaction(
        uow,
        "fund_correction" if corrected_expense else "fund_expense",
        ("fund_movement", movement_id),
        [Posting(get_fund_account(fund.name), TREASURY, spent_minor, fund.currency)],
        compensates_id=corrected_expense.transaction_id if corrected_expense else None,
        reason=reason,
    )
    assert transaction is not None
    movement = Movement(
        id=movement_id,
        fund_name=fund.name,
        type="correction" if corrected_expense else "expense",
        currency=fund.currency,
        amount_minor=-spent_minor,
        transaction_id=transaction.id,
        posted_at=uow.now,
        reason=reason,
        allocation_count=len(shares),
        corrects_id=corrected_expense.id if corrected_expense else None,
        **allocation_fields,
    )
    uow.add(movement)
    uow.add(Allocations(movement_id, fund.name, shares))
    event_type = "fund.corrected" if corrected_expense else "fund.spent"
    emit_event(uow, event_type, movement_id, movement, amount_minor=abs(spent_minor))
    return movement
