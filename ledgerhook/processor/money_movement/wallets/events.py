"""An event for every movement of a wallet."""

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event
from ledgerhook.processor.ledger.posting import Entry, Transaction, TransactionType


class WalletMovementView(View):
    customer_id: str
    currency: str
    amount_minor: int
    transaction_id: str
    type: TransactionType
    reference_id: str


WALLET_EVENTS = EventGroup(WalletMovementView, "wallet.credited", "wallet.debited")


def emit_wallet_event(uow: UnitOfWork, transaction: Transaction, entry: Entry) -> None:
    emit_event(
        uow,
        "wallet.debited" if entry.amount_minor > 0 else "wallet.credited",
        transaction.id,
        entry,
        amount_minor=abs(entry.amount_minor),
        type=transaction.type,
        reference_id=transaction.reference_id,
    )
