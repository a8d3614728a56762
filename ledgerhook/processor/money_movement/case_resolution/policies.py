"""Automatic resolution of unapplied money, with one policy per `UnappliedClass`."""

from typing import Annotated, Literal, get_args

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.infrastructure.api.fields import Body, CaseInsensitive, Page, View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.case_resolution.actions import apply_case_action
from ledgerhook.processor.money_movement.cases.case_types import UnappliedClass
from ledgerhook.processor.money_movement.cases.rows import Case

Policy = Literal["hold", "credit_wallet", "refund"]


class CasePolicy(Row, frozen=True, gc=False):
    table = "case_policies"
    key = "type"
    updatable_columns = frozenset({"policy"})

    type: str
    policy: Policy


class PolicyRequest(Body):
    policy: Annotated[Policy, CaseInsensitive]


class PolicyView(View):
    type: UnappliedClass
    policy: Policy


def apply_case_policy(uow: UnitOfWork, case: Case) -> None:
    case_policy = uow.get(CasePolicy, case.type) if case.amount_minor else None
    if case_policy is None or case_policy.policy == "hold":
        return
    try:
        with uow.open_savepoint():
            apply_case_action(uow, case, case_policy.policy, f"the policy for {case.type}")
    except RequestError as error:  # the money is still posted, and the case stays open
        uow.update(case, note=f"The policy could not be applied. {error}")


@route("PUT", "/case-policies/{type}", "admin", name="put_case_policy")
async def put_case_policy(
    request: Request, type: Annotated[UnappliedClass, CaseInsensitive], body: PolicyRequest
) -> PolicyView:
    """Set the policy for future unapplied money of one class."""
    return await request.commit_command(
        lambda uow: PolicyView.from_row(uow.upsert_row(CasePolicy(type, body.policy)))
    )


@route("GET", "/case-policies", "read", name="list_case_policies")
async def list_case_policies(request: Request) -> Page[PolicyView]:
    """Show the policy for each class of unapplied money."""
    case_types = get_args(UnappliedClass)
    stored_policies = await request.db.read_snapshot(
        lambda uow: uow.get_rows(CasePolicy, case_types)
    )
    policies = dict.fromkeys(case_types, "hold") | {row.type: row.policy for row in stored_policies}
    return Page(data=[PolicyView(type=type, policy=policy) for type, policy in policies.items()])
