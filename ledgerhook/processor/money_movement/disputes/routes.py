"""Read-only routes for disputes. The merchant responds to a dispute at the provider."""

from typing import Annotated

from ledgerhook.processor.infrastructure.api.fields import (
    CaseInsensitive,
    CustomerId,
    Page,
    Reference,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.money_movement.disputes.rows import Dispute, DisputeView
from ledgerhook.processor.providers.updates import DisputeStatus


class DisputeQuery(DatedQuery):
    customer_id: CustomerId | None = None
    payment_id: Reference | None = None
    provider_reference: Reference | None = None
    status: Annotated[DisputeStatus, CaseInsensitive] | None = None


@route("GET", "/disputes", "read", name="list_disputes")
async def list_disputes(request: Request, query: DisputeQuery) -> Page[DisputeView]:
    """List disputes."""
    return await list_page(request.db, Dispute, query, DisputeView.build_view, id_prefix="dsp")


@route("GET", "/disputes/{dispute_id}", "read", name="get_dispute")
async def get_dispute(request: Request, dispute_id: Reference) -> DisputeView:
    """Show a dispute."""
    return await request.read_view(DisputeView, Dispute, dispute_id)
