"""Write-off of expired credit. Credit held by an order is kept until it is released."""

from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.ledger.accounts import ADJUSTMENTS, PROMOTIONS, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.wallets.rows import Credit
from ledgerhook.sql import load_queries

credit_written_off: Hook[[UnitOfWork, Credit]] = Hook()
"""Called with the credit as it was before: `free_minor` is the amount that is written off."""


def expire_credit(uow: UnitOfWork, credit_id: str) -> None:
    credit = uow.require_row(Credit, credit_id)
    if credit.free_minor and credit.is_expired(uow.now):
        uow.update(credit, free_minor=0)
        source_account = PROMOTIONS if credit.promotional else ADJUSTMENTS
        posting = Posting(
            get_wallet_account(credit.customer_id),
            source_account,
            credit.free_minor,
            credit.currency,
        )
        reason = f"of {credit.transaction_id}"
        # A unique reference, because credit that is restored later is written off again.
        post_transaction(
            uow, "expiry", ("expiry", uow.generate_id("exp")), [posting], reason=reason
        )
        credit_written_off(uow, credit)


@define_maintenance_task(name="expire_credits")
async def expire_credits(services: Services) -> int:
    return await process_due_keys(
        services.db, load_queries("wallets")["list_expired_credits"], expire_credit
    )
