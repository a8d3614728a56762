"""The dispute row and its view."""

from datetime import datetime
from typing import Self

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.ledger.fees import Fee, complete_fee
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.updates import DisputeStatus

CUMULATIVE_AMOUNT_FIELDS = ("withdrawn_minor", "reinstated_minor")
_FEE_FIELDS = ("fee_minor", "fee_returned_minor", "fee_currency", "fee_reported_at")


class Dispute(CustomerRow, frozen=True, gc=False):
    table = "disputes"
    resource_name = "dispute"
    updatable_columns = frozenset(
        {
            "provider_reference",
            "status",
            "furthest_status",
            "revision",
            *_FEE_FIELDS,
            *CUMULATIVE_AMOUNT_FIELDS,
        }
    )

    id: str
    payment_id: str
    order_id: str
    customer_id: str
    provider_reference: str
    currency: str
    amount_minor: int
    created_at: datetime
    status: DisputeStatus = "inquiry"
    furthest_status: DisputeStatus = "inquiry"
    withdrawn_minor: int = 0
    reinstated_minor: int = 0
    fee_minor: int = 0
    fee_returned_minor: int = 0
    fee_currency: str | None = None
    """None if 0.1.0 posted the fee, so read it with `get_dispute_fee`."""
    fee_reported_at: datetime | None = None
    revision: int = 0
    """Incremented on each change, so that each has its own ledger reference."""

    @property
    def taken_minor(self) -> int:
        return self.withdrawn_minor - self.reinstated_minor

    @property
    def net_fee_minor(self) -> int:
        return self.fee_minor - self.fee_returned_minor


DISPUTES_BY_PAYMENT = Index(Dispute, "payment_id", parent=Payment)


def get_dispute_fee(uow: UnitOfWork, dispute: Dispute) -> Fee:
    fee = Fee(dispute.net_fee_minor, dispute.fee_currency, dispute.fee_reported_at)
    reference_ids = [f"{dispute.id}:{revision}" for revision in range(1, dispute.revision + 1)]
    return complete_fee(uow, fee, reference_ids)


class DisputeView(View):
    id: str
    payment_id: str
    order_id: str
    customer_id: str
    provider_reference: str
    status: DisputeStatus
    currency: str
    amount_minor: int
    taken_minor: int
    net_fee_minor: int = Field(description="In `fee_currency`.")
    fee_currency: str | None = Field(None, description="Null if there is no fee.")
    created_at: datetime

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Dispute) -> Self:
        return cls.from_row(row, fee_currency=get_dispute_fee(uow, row).currency)


DISPUTE_EVENTS = EventGroup(
    DisputeView,
    "dispute.opened",
    "dispute.updated",
    "dispute.won",
    "dispute.lost",
    "dispute.closed",
)
