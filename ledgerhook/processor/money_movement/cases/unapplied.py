"""The unapplied amount of a case."""

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.cases.lifecycle import reopen_case, resolve_case
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT, Case
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment


def get_unapplied_case(uow: UnitOfWork, payment: Payment) -> Case | None:
    """Return the case that holds the money of `payment`, or `None` if it settled its order."""
    if uow.require_row(Order, payment.order_id).payment_id == payment.id:
        return None
    return uow.find_row(CASE_BY_SUBJECT, (payment.id, payment.classification))


def adjust_unapplied_amount(
    uow: UnitOfWork, payment: Payment, change_minor: int, resolution: str
) -> None:
    """Add `change_minor` to the case of `payment`. Resolve it at zero; otherwise reopen it."""
    case = get_unapplied_case(uow, payment)
    assert case is not None
    case = uow.update(case, amount_minor=case.amount_minor + change_minor)
    if case.amount_minor:
        reopen_case(uow, case)
    else:
        resolve_case(uow, case, resolution)
