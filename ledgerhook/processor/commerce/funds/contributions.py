"""An order's fund contribution: posted on settlement, and reversed with its payment."""

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.commerce.funds.members import get_member_balance
from ledgerhook.processor.commerce.funds.rows import Fund, Movement, MovementType, get_fund_account
from ledgerhook.processor.commerce.funds.shares import calculate_reversed_share
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.db.loaders import SumQuery
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import PLATFORM
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.cases.case_types import CaseTypeName
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Price
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.sql import load_queries

SHORTFALL_CASE: CaseTypeName = "fund_shortfall"


def _get_reversal_term(row: Movement) -> tuple[str | None, int] | None:
    return (row.payment_id, -row.amount_minor) if row.type.startswith("refund") else None


# No lock name: the order is loaded first, and its customer's lock covers this sum.
_REVERSED_AMOUNT = SumQuery(
    load_queries("funds")["sum_reversed_contributions"], {Movement: _get_reversal_term}, None
)


def require_currency(fund: Fund, currency: str) -> None:
    if currency != fund.currency:
        message = f"the fund {fund.name!r} holds {fund.currency}, not {currency}"
        raise build_field_error(
            "currency", message, "fund_currency_mismatch", fund_currency=fund.currency
        )


def validate_fund_share(uow: UnitOfWork, request: OrderRequest, _price: Price) -> None:
    if request.fund:
        require_currency(uow.require_row(Fund, request.fund.name), request.currency)


def post_fund_contribution(uow: UnitOfWork, order: Order) -> None:
    if order.fund_name and not order.test:
        _post_movement(uow, order, order.fund_name, "income", order.fund_minor)


def adjust_fund_contribution(uow: UnitOfWork, previous_order: Order, order: Order) -> None:
    if not order.fund_name or order.test:
        return
    due_minor = _calculate_fund_reversal(order)
    change_minor = due_minor - _calculate_fund_reversal(previous_order)
    if not change_minor:
        return
    reversed_minor = uow.get_sum(_REVERSED_AMOUNT, order.payment_id)
    if change_minor > 0:
        debit_minor = min(change_minor, get_member_balance(uow, order.fund_name, order.customer_id))
        _post_movement(uow, order, order.fund_name, "refund", -debit_minor)
        if debit_minor < change_minor:
            _report_shortfall(uow, order, due_minor, reversed_minor + debit_minor)
    elif reversed_minor >= due_minor:
        # Repay the platform's shortfall first: the fund regains only what it was debited.
        _post_movement(uow, order, order.fund_name, "refund_reversal", reversed_minor - due_minor)
        resolve_case_if_open(uow, SHORTFALL_CASE, order.id, "reversed")
    else:
        _report_shortfall(uow, order, due_minor, reversed_minor)


def _calculate_fund_reversal(order: Order) -> int:
    reversed_payment_minor = order.refunded_minor - order.wallet_refunded_minor + order.lost_minor
    return calculate_reversed_share(order.fund_minor, reversed_payment_minor, order.external_minor)


def _post_movement(
    uow: UnitOfWork, order: Order, fund_name: str, movement_type: MovementType, amount_minor: int
) -> None:
    movement_id = uow.generate_id("mov")
    postings = [Posting(PLATFORM, get_fund_account(fund_name), amount_minor, order.currency)]
    if movement_type == "income":
        transaction = post_transaction(uow, "fund_income", ("order", order.id), postings)
    else:
        transaction = post_transaction(uow, "fund_refund", ("fund_movement", movement_id), postings)
    if transaction:
        ledger_fields = (order.currency, amount_minor, transaction.id, uow.now)
        source_ids = (order.customer_id, order.id, order.payment_id)
        uow.add(Movement(movement_id, fund_name, movement_type, *ledger_fields, *source_ids))


def _report_shortfall(uow: UnitOfWork, order: Order, due_minor: int, reversed_minor: int) -> None:
    covered_minor = due_minor - reversed_minor
    open_case(
        uow,
        SHORTFALL_CASE,
        order.id,
        f"The platform covered {format_amount(covered_minor, order.currency)} of a returned"
        f" payment, because the member's share of the fund {order.fund_name} had been spent.",
        order=order,
        fund_name=order.fund_name,
        fund_part_minor=due_minor,
        from_fund_minor=reversed_minor,
        covered_minor=covered_minor,
    )
