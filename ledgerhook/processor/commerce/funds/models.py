"""Request and response models for funds."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from ledgerhook.processor.commerce.funds.rows import (
    CORRECTION_BY_EXPENSE,
    AllocationMode,
    Movement,
    MovementType,
)
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Currency,
    PositiveAmount,
    Reference,
    Text,
    View,
)
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class FundRequest(Body):
    currency: Currency


class PreviewRequest(Body):
    amount_minor: PositiveAmount
    mode: Annotated[AllocationMode, CaseInsensitive] = "even"
    member_count: Annotated[int, Field(strict=True, ge=1, le=10**9)] | None = Field(
        None, description="For `random`: the minimum number of members to sample. Defaults to 1."
    )
    seed: Reference | None = Field(
        None, description="For `random`: a preview's seed, to sample the same members."
    )
    currency: Currency | None = Field(None, description="If set, must equal the fund's currency.")
    reason: Text | None = None
    force: bool = Field(False, description="Post it even if the treasury does not cover it.")

    @model_validator(mode="after")
    def _validate_random_options(self) -> Self:
        if self.mode == "even" and (self.member_count or self.seed):
            raise ValueError("member_count and seed require mode 'random'")
        return self


class ExpenseRequest(PreviewRequest):
    reason: Text


class CorrectionRequest(Body):
    reason: Text


class FundSummary(View):
    name: str
    currency: str
    created_at: datetime


class FundView(FundSummary):
    balance_minor: int
    contributed_minor: int
    refunded_minor: int
    spent_minor: int = Field(description="Expenses, less those that were corrected.")


class Share(View):
    customer_id: str
    amount_minor: int = Field(description="Negative for a correction.")


class ListedShare(TypedDict):
    """A plain dictionary for speed, because a response can contain 100,000 shares."""

    customer_id: str
    amount_minor: int


class Preview(View):
    currency: str
    amount_minor: int
    balance_minor: int = Field(description="Before the expense.")
    seed: str | None
    allocations: list[ListedShare]


class MovementSummary(View):
    id: str
    fund_name: str
    type: MovementType
    currency: str
    amount_minor: int = Field(description="Never negative: `type` gives the direction.")
    transaction_id: str
    posted_at: datetime
    customer_id: str | None
    order_id: str | None
    payment_id: str | None
    reason: str | None
    mode: AllocationMode | None
    seed: str | None
    allocation_count: int
    corrects_id: str | None


class MovementView(MovementSummary):
    corrected_by_id: str | None

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Movement) -> Self:
        correction = uow.find_row(CORRECTION_BY_EXPENSE, row.id) if row.type == "expense" else None
        corrected_by_id = correction.id if correction else None
        return cls.from_row(
            row, amount_minor=abs(row.amount_minor), corrected_by_id=corrected_by_id
        )


class AllocatedView(MovementSummary):
    allocations: list[ListedShare]


class MemberView(View):
    customer_id: str
    contributed_minor: int
    refunded_minor: int
    allocated_minor: int
    net_minor: int = Field(description="Contributed, less refunded, less allocated.")


class MemberLine(View):
    movement_id: str
    type: MovementType
    posted_at: datetime
    amount_minor: int = Field(description="Positive where it raised the member's net.")
    net_minor: int = Field(description="After this line.")
    order_id: str | None
    payment_id: str | None
    reason: str | None
