"""Provider pause: refunds and off-session charges are deferred without consuming attempts."""

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import Body, Name, Text
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.providers.registry import Provider, get_provider_lock_name
from ledgerhook.processor.providers.routes import ProviderView


class PauseRequest(Body):
    reason: Text | None = None


class ResumeRequest(PauseRequest):
    force: bool = Field(False, description="Has no effect.")


def set_provider_paused(uow: UnitOfWork, name: str, is_paused: bool) -> Provider:
    uow.acquire_lock(get_provider_lock_name(name))
    uow.log_on_commit(
        "provider_paused" if is_paused else "provider_resumed", "warning", provider=name
    )
    return uow.update(uow.require_row(Provider, name), paused=is_paused)


@route("POST", "/providers/{name}/pause", "operator", name="pause_provider")
async def pause_provider(request: Request, name: Name, body: PauseRequest) -> ProviderView:
    """Defer the provider's refunds and off-session charges. Checkouts and webhooks continue."""
    return await request.commit_command(
        lambda uow: ProviderView.build_view(uow, set_provider_paused(uow, name, True))
    )


@route("POST", "/providers/{name}/resume", "operator", name="resume_provider")
async def resume_provider(request: Request, name: Name, body: ResumeRequest) -> ProviderView:
    """Resume the provider's deferred refunds and off-session charges."""
    return await request.commit_command(
        lambda uow: ProviderView.build_view(uow, set_provider_paused(uow, name, False))
    )
