"""The derived status of a fulfillment, and its views."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.cases.case_types import CaseTypeName
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT
from ledgerhook.processor.money_movement.orders.models import OrderSummary
from ledgerhook.processor.money_movement.records.orders import Fulfillment, OperationName, Order

FAILED_CASE: CaseTypeName = "fulfillment_failed"
NOT_REFUNDED_CASE: CaseTypeName = "undeliverable_not_refunded"

ReportedOutcome = Literal["acknowledged", "undeliverable"]
FulfillmentStatus = Literal["pending", "acknowledged", "undeliverable", "cancelled", "failed"]


class FulfillmentOutcome(Row, frozen=True, gc=False):
    """Written under the lock of the fulfillment's customer."""

    table = "fulfillment_outcomes"

    id: str
    fulfillment_id: str
    outcome: ReportedOutcome
    reported_by: str
    reason: str | None
    created_at: datetime


OUTCOMES_BY_FULFILLMENT = Index(FulfillmentOutcome, "fulfillment_id", parent=Fulfillment)


def prefetch_fulfillment_status(uow: UnitOfWork, fulfillment: Fulfillment) -> None:
    uow.prefetch_key(Order, fulfillment.order_id)
    uow.prefetch_key(OUTCOMES_BY_FULFILLMENT, fulfillment.id)
    uow.prefetch_key(CASE_BY_SUBJECT, (fulfillment.id, FAILED_CASE))


def get_fulfillment_status(uow: UnitOfWork, fulfillment: Fulfillment) -> FulfillmentStatus:
    prefetch_fulfillment_status(uow, fulfillment)
    if outcomes := {row.outcome for row in uow.find_rows(OUTCOMES_BY_FULFILLMENT, fulfillment.id)}:
        return "undeliverable" if "undeliverable" in outcomes else "acknowledged"
    if uow.require_row(Order, fulfillment.order_id).is_reversed:
        return "cancelled"
    case = uow.find_row(CASE_BY_SUBJECT, (fulfillment.id, FAILED_CASE))
    return (
        "failed" if case and (case.status == "open" or case.resolution == "dismiss") else "pending"
    )


def _build_outcome_condition(outcome: ReportedOutcome) -> str:
    condition = f"fulfillment_id = t.id AND outcome = '{outcome}'"
    return f"EXISTS (SELECT FROM fulfillment_outcomes WHERE {condition})"


STATUS_SQL = f"""CASE
    WHEN {_build_outcome_condition("undeliverable")} THEN 'undeliverable'
    WHEN {_build_outcome_condition("acknowledged")} THEN 'acknowledged'
    WHEN (SELECT state = 'refunded' OR lost_minor > 0 FROM orders WHERE id = t.order_id)
        THEN 'cancelled'
    WHEN (SELECT status = 'open' OR resolution = 'dismiss'
          FROM cases WHERE subject_id = t.id AND type = '{FAILED_CASE}')
        THEN 'failed'
    ELSE 'pending' END"""
"""The SQL equivalent of `get_fulfillment_status`, for filtering a list."""


class FulfillmentSummary(View):
    id: str
    operation: OperationName
    status: FulfillmentStatus = Field(
        description="`cancelled`: the order was reversed first. `failed`: never acknowledged."
    )
    created_at: datetime

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Fulfillment) -> Self:
        return cls.from_row(row, status=get_fulfillment_status(uow, row))


class FulfillmentView(FulfillmentSummary):
    order: OrderSummary

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Fulfillment) -> Self:
        return cls.from_row(
            row, status=get_fulfillment_status(uow, row), order=uow.require_row(Order, row.order_id)
        )
