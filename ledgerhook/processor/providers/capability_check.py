"""The credential check of a provider, which also reports the values for its dashboard."""

from datetime import datetime

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import Name, View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.providers.calls import ProviderDeclinedError, UnknownOutcomeError
from ledgerhook.processor.providers.registry import ProviderCheck, get_adapter


class ProviderCheckView(View):
    provider: str
    passed: bool
    problem: str | None
    saved_methods: bool = Field(description="Whether recurring charges can be switched on.")
    checked_at: datetime
    webhook_url: str | None = Field(description="For the provider's dashboard.")
    event_types: list[str]
    setup_note: str | None


async def run_provider_check(
    services: Services, name: str, origin: str
) -> Command[ProviderCheckView]:
    """Check the credentials and return the command that records the result.

    If the outcome of the call is unknown, raise and record nothing.
    """
    adapter = await services.db.read_snapshot(lambda uow: get_adapter(uow, name))
    problem = None
    try:
        await adapter.check_credentials(services.http)
    except ProviderDeclinedError as error:
        problem = str(error)
    except UnknownOutcomeError as error:
        raise error.to_request_error(name) from None

    def record_check(uow: UnitOfWork) -> ProviderCheckView:
        has_passed, capabilities = problem is None, adapter.capabilities
        check = ProviderCheck(name, uow.now, problem, has_passed and capabilities.saved_methods)
        return ProviderCheckView.from_row(
            uow.upsert_row(check),
            passed=has_passed,
            webhook_url=None if capabilities.operator_confirms else f"{origin}/v1/webhooks/{name}",
            event_types=list(adapter.event_types),
            setup_note=adapter.setup_note,
        )

    return record_check


@route("POST", "/providers/{name}/check", "admin", name="check_provider")
async def check_provider(request: Request, name: Name) -> ProviderCheckView:
    """Try a provider's credentials and record the result. Recurring charges need a pass."""
    return await request.commit_command(
        await run_provider_check(request.services, name, request.origin)
    )
