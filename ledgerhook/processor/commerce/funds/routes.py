"""Routes that create a fund and spend from it."""

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.funds.expenses import (
    plan_expense,
    post_expense,
    post_expense_correction,
)
from ledgerhook.processor.commerce.funds.models import (
    AllocatedView,
    CorrectionRequest,
    ExpenseRequest,
    FundRequest,
    FundSummary,
    FundView,
    ListedShare,
    Preview,
    PreviewRequest,
)
from ledgerhook.processor.commerce.funds.reports import build_fund_view
from ledgerhook.processor.commerce.funds.rows import Fund, Movement
from ledgerhook.processor.infrastructure.api.fields import Name, Reference
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


def _build_share_list(shares: dict[str, int]) -> list[ListedShare]:
    return [
        {"customer_id": member, "amount_minor": share_minor}
        for member, share_minor in shares.items()
    ]


def _build_allocated_view(movement: Movement, shares: dict[str, int]) -> AllocatedView:
    amount_minor = abs(movement.amount_minor)
    return AllocatedView.from_row(
        movement, amount_minor=amount_minor, allocations=_build_share_list(shares)
    )


@route("PUT", "/funds/{name}", "admin", name="put_fund")
async def put_fund(request: Request, name: Name, body: FundRequest) -> FundView:
    """Create a fund. Its currency never changes."""

    def execute_command(uow: UnitOfWork) -> FundSummary:
        fund = uow.get(Fund, name) or uow.add(Fund(name, body.currency, uow.now))
        if fund.currency != body.currency:
            detail = f"The fund holds {fund.currency}. Create another one for {body.currency}."
            raise ConflictError("fund_currency_mismatch", detail, fund_currency=fund.currency)
        return FundSummary.from_row(fund)

    await request.commit_command(execute_command)
    return await build_fund_view(request.db, name)


@route(
    "POST",
    "/funds/{name}/expenses",
    "operator",
    name="create_expense",
    status=201,
    requires_idempotency_key=True,
)
async def create_expense(request: Request, name: Name, body: ExpenseRequest) -> AllocatedView:
    """Post an expense, and allocate it among the members with a positive balance."""
    return await request.commit_command(
        lambda uow: _build_allocated_view(*post_expense(uow, name, body)), separate_batch=True
    )


@route("POST", "/funds/{name}/expenses/preview", "read", name="preview_expense")
async def preview_expense(request: Request, name: Name, body: PreviewRequest) -> Preview:
    """Show the shares that an expense would have now. Nothing is posted."""

    def build_preview(uow: UnitOfWork) -> Preview:
        fund = uow.require_row(Fund, name)
        plan = plan_expense(uow, fund, body)
        return Preview.from_row(
            plan,
            currency=fund.currency,
            amount_minor=body.amount_minor,
            allocations=_build_share_list(plan.shares),
        )

    return await request.db.read_snapshot(build_preview)


@route(
    "POST",
    "/funds/{name}/expenses/{expense_id}/correction",
    "operator",
    name="correct_expense",
    status=201,
    requires_idempotency_key=True,
)
async def correct_expense(
    request: Request, name: Name, expense_id: Reference, body: CorrectionRequest
) -> AllocatedView:
    """Reverse an expense, at most once. Each member is credited exactly their allocated share."""
    return await request.commit_command(
        lambda uow: _build_allocated_view(
            *post_expense_correction(uow, name, expense_id, body.reason)
        ),
        separate_batch=True,
    )
