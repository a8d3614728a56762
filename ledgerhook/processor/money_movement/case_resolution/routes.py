"""Routes for cases."""

from typing import Annotated, Self

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    CustomerId,
    Name,
    Page,
    Reference,
    Text,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.case_resolution.actions import (
    apply_case_action,
    get_case_actions,
)
from ledgerhook.processor.money_movement.cases.case_types import Action
from ledgerhook.processor.money_movement.cases.lifecycle import CaseSummary
from ledgerhook.processor.money_movement.cases.rows import Case, CaseStatus


class CaseView(CaseSummary):
    actions: list[Action] = Field(description="The actions that are currently available.")

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Case) -> Self:
        return cls.from_row(row, actions=list(get_case_actions(uow, row)))


class CaseQuery(DatedQuery):
    status: Annotated[CaseStatus, CaseInsensitive] | None = None
    type: Name | None = None
    customer_id: CustomerId | None = None
    payment_id: Reference | None = None
    subject_id: Reference | None = None


class ResolutionRequest(Body):
    action: Annotated[Action, CaseInsensitive]
    note: Text | None = Field(None, description="Required to dismiss or write off.")


@route("GET", "/cases", "read", name="list_cases")
async def list_cases(request: Request, query: CaseQuery) -> Page[CaseView]:
    """List cases."""
    return await list_page(request.db, Case, query, CaseView.build_view, id_prefix="case")


@route("GET", "/cases/{case_id}", "read", name="get_case")
async def get_case(request: Request, case_id: Reference) -> CaseView:
    """Show a case with its evidence and the actions that apply."""
    return await request.read_view(CaseView, Case, case_id)


@route("POST", "/cases/{case_id}/resolve", "operator", name="resolve_case")
async def resolve_case(request: Request, case_id: Reference, body: ResolutionRequest) -> CaseView:
    """Execute a case action. After `refund`, the case stays open until the refund succeeds."""
    if body.note is None and body.action in ("dismiss", "write_off"):
        raise build_field_error("note", f"is required to {body.action.replace('_', ' ')}")

    def execute_command(uow: UnitOfWork) -> CaseView:
        case = uow.require_row(Case, case_id)
        return CaseView.build_view(
            uow, apply_case_action(uow, case, body.action, body.note or f"case {case.id}")
        )

    return await request.commit_command(execute_command)
