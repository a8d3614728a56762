"""A debt blocks the customer's payouts."""

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.refunds.rows import DEBTS_BY_CUSTOMER
from ledgerhook.processor.money_movement.wallets.payouts import Payout
from ledgerhook.processor.money_movement.wallets.rows import REVOCATION_DEBTS_BY_CUSTOMER


def reject_indebted_payout(uow: UnitOfWork, payout: Payout) -> None:
    customer_id = payout.customer_id
    uow.prefetch_key(REVOCATION_DEBTS_BY_CUSTOMER, customer_id)
    payment_debts = uow.find_rows(DEBTS_BY_CUSTOMER, customer_id)
    reward_debts = uow.find_rows(REVOCATION_DEBTS_BY_CUSTOMER, customer_id)
    if payment_debts or reward_debts:
        detail = "The customer has a debt. Collect it or write it off in its case first."
        raise ConflictError("customer_in_debt", detail)
