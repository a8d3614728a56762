"""Routes for endpoints."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import Field
from yarl import URL

from ledgerhook import signatures
from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import Body, Name, Page, SigningSecret, View
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.endpoints import (
    ENDPOINTS_LOCK,
    FULFILLMENT_ENDPOINT,
    Endpoint,
)
from ledgerhook.processor.infrastructure.outbox.events import EventPattern
from ledgerhook.processor.infrastructure.outbox.fan_out import (
    add_fulfillment_consumer,
    schedule_consumer_fan_out,
)
from ledgerhook.processor.infrastructure.outbox.webhook_sender import RESUME_SIGNAL, OutgoingUrl
from ledgerhook.processor.infrastructure.queues.jobs import send_signal
from ledgerhook.sql import load_queries


class EndpointRequest(Body):
    url: OutgoingUrl
    event_types: list[EventPattern] | None = Field(
        None, max_length=100, description="By default every type; an empty list means none."
    )
    fulfills: bool = Field(False, description="Whether it is sent `fulfillment.requested`.")
    enabled: bool = Field(True, description="While false, its messages are kept for later.")
    secret: SigningSecret | None = Field(
        None, description="A `whsec_` secret of your own, in place of the current or generated one."
    )


class RotationRequest(Body):
    overlap_seconds: Annotated[int, Field(strict=True, ge=0, le=30 * 86400)] = Field(
        86400, description="For this long, messages are signed with the old secret too."
    )


class EndpointView(View):
    name: str
    url: str = Field(description="Without its credentials and query string.")
    event_types: list[str]
    fulfills: bool
    enabled: bool
    old_secret_expires_at: datetime | None
    updated_at: datetime

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Endpoint, **extra_fields: Any) -> Self:
        url = URL(uow.cipher.decrypt_value(row.url, row.name).decode())
        return cls.from_row(row, url=str(url.with_user(None).with_query(None)), **extra_fields)


class EndpointWithSecret(EndpointView):
    secret: str | None = Field(description="Returned only by the request that set it.")


class EndpointWithBacklog(EndpointView):
    pending: int = Field(0, description="Deliveries that are queued or backing off.")
    failed: int = Field(0, description="Deliveries that ran out of attempts.")


@route("PUT", "/endpoints/{name}", "admin", name="put_endpoint")
async def put_endpoint(
    request: Request, name: Name, body: Patch[EndpointRequest]
) -> EndpointWithSecret:
    """Add an endpoint, which is sent the events from now on, or change one."""
    ((newest_position, _, _),) = await request.db.fetch_rows(
        load_queries("outbox")["get_feed_bounds"], 0
    )
    return await request.commit_command(
        lambda uow: _upsert_endpoint(uow, name, body, newest_position)
    )


def _upsert_endpoint(
    uow: UnitOfWork, name: str, patch: Patch[EndpointRequest], position: int
) -> EndpointWithSecret:
    uow.acquire_lock(ENDPOINTS_LOCK)
    current_endpoint = uow.get(Endpoint, name)
    stored_url = current_endpoint and uow.cipher.decrypt_value(current_endpoint.url, name).decode()
    body = patch.merge_with_row(current_endpoint, url=stored_url, secret=None)
    if body.fulfills:
        if (
            fulfillment_endpoint := uow.find_row(FULFILLMENT_ENDPOINT, True)
        ) and fulfillment_endpoint.name != name:
            detail = (
                f"{fulfillment_endpoint.name} already fulfills orders."
                " Set its `fulfills` to false first."
            )
            raise ConflictError(
                "another_endpoint_fulfills", detail, endpoint=fulfillment_endpoint.name
            )
        add_fulfillment_consumer(uow)
    secret = body.secret or (None if current_endpoint else signatures.generate_secret())
    column_values: dict[str, Any] = {
        "url": uow.cipher.encrypt_value(body.url.encode(), name),
        "event_types": ["*"] if body.event_types is None else sorted(set(body.event_types)),
        "fulfills": body.fulfills,
        "enabled": body.enabled,
        "updated_at": uow.now,
    }
    if secret:
        column_values["secret"] = uow.cipher.encrypt_value(secret.encode(), name)
    if current_endpoint:
        endpoint = uow.update(current_endpoint, **column_values)
    else:
        endpoint = uow.add(Endpoint(name=name, position=position, **column_values))
    schedule_consumer_fan_out(uow)
    send_signal(uow, RESUME_SIGNAL)
    return EndpointWithSecret.build_view(uow, endpoint, secret=secret)


@route("POST", "/endpoints/{name}/rotate-secret", "admin", name="rotate_endpoint_secret")
async def rotate_endpoint_secret(
    request: Request, name: Name, body: RotationRequest
) -> EndpointWithSecret:
    """Give an endpoint a new secret."""

    def execute_command(uow: UnitOfWork) -> EndpointWithSecret:
        uow.acquire_lock(ENDPOINTS_LOCK)
        current_endpoint, secret = uow.require_row(Endpoint, name), signatures.generate_secret()
        endpoint = uow.update(
            current_endpoint,
            secret=uow.cipher.encrypt_value(secret.encode(), name),
            old_secret=current_endpoint.secret,
            old_secret_expires_at=uow.now + timedelta(seconds=body.overlap_seconds),
            updated_at=uow.now,
        )
        return EndpointWithSecret.build_view(uow, endpoint, secret=secret)

    return await request.commit_command(execute_command)


@route("DELETE", "/endpoints/{name}", "admin", name="delete_endpoint")
async def delete_endpoint(request: Request, name: Name) -> EndpointView:
    """Remove an endpoint, and drop the events that it has not been sent."""

    def execute_command(uow: UnitOfWork) -> EndpointView:
        uow.acquire_lock(ENDPOINTS_LOCK)
        endpoint = uow.require_row(Endpoint, name)
        uow.delete(endpoint)
        return EndpointView.build_view(uow, endpoint)

    response = await request.commit_command(execute_command)
    await request.db.execute_bulk_write(load_queries("outbox")["drop_deliveries"], name)
    return response


@route("GET", "/endpoints", "read", name="list_endpoints")
async def list_endpoints(request: Request, query: PageQuery) -> Page[EndpointWithBacklog]:
    """List endpoints."""
    page = await list_page(request.db, Endpoint, query, EndpointView.build_view)
    return Page(data=await _add_backlog_counts(request, page.data), next_cursor=page.next_cursor)


@route("GET", "/endpoints/{name}", "read", name="get_endpoint")
async def get_endpoint(request: Request, name: Name) -> EndpointWithBacklog:
    """Show an endpoint."""
    view = await request.read_view(EndpointView, Endpoint, name)
    return (await _add_backlog_counts(request, [view]))[0]


async def _add_backlog_counts(
    request: Request, views: list[EndpointView]
) -> list[EndpointWithBacklog]:
    rows = await request.db.fetch_rows(
        load_queries("outbox")["get_endpoint_backlog"], [view.name for view in views]
    )
    counts = {
        name: {"pending": pending_count, "failed": failed_count}
        for name, pending_count, failed_count in rows
    }
    return [EndpointWithBacklog.from_row(view, **counts[view.name]) for view in views]
