"""Routes for API keys and the audit log."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from ledgerhook.processor.infrastructure.access import keys
from ledgerhook.processor.infrastructure.access.audit import AuditRecord
from ledgerhook.processor.infrastructure.access.keys import Scope
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Name,
    Page,
    Reference,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class KeyRequest(Body):
    name: Name
    scopes: list[Annotated[Scope, CaseInsensitive]] = Field(min_length=1, max_length=5)


class KeyView(View):
    id: str
    name: str
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None


class NewKeyView(KeyView):
    key: str = Field(description="Returned only in this response.")


class AuditView(View):
    id: str
    created_at: datetime
    key_id: str | None
    key_name: str
    action: str
    target: str
    subject_id: str | None
    reason: str | None


class AuditQuery(DatedQuery):
    key_name: Reference | None = None
    action: Reference | None = None
    subject_id: Reference | None = None


@route("POST", "/keys", "admin", name="create_key", status=201)
async def create_key(request: Request, body: KeyRequest) -> NewKeyView:
    """Create an API key."""

    def execute_command(uow: UnitOfWork) -> NewKeyView:
        key, secret = keys.create_key(uow, body.name, body.scopes)
        return NewKeyView.from_row(key, key=secret)

    return await request.commit_command(execute_command)


@route("POST", "/keys/{name}/revoke", "admin", name="revoke_key")
async def revoke_key(request: Request, name: Name) -> KeyView:
    """Revoke an API key immediately and permanently."""
    return await request.commit_command(lambda uow: KeyView.from_row(keys.revoke_key(uow, name)))


@route("GET", "/keys", "admin", name="list_keys")
async def list_keys(request: Request, query: PageQuery) -> Page[KeyView]:
    """List API keys."""
    return await list_page(request.db, keys.ApiKey, query, KeyView.build_view)


@route("GET", "/audit", "operator", name="list_audit_records")
async def list_audit_records(request: Request, query: AuditQuery) -> Page[AuditView]:
    """List audit log records."""
    return await list_page(request.db, AuditRecord, query, AuditView.build_view, id_prefix="aud")
