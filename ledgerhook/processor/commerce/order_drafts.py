"""The lifecycle that carts and checkout sessions share: save, expire, cancel and confirm."""

from datetime import datetime, timedelta
from functools import cache
from typing import Any, ClassVar

from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.commerce.agreed_terms import (
    get_order_version,
    get_order_version_id,
    infer_agreed_version,
    list_worse_terms,
    reject_worse_terms,
)
from ledgerhook.processor.commerce.catalog import CatalogVersion
from ledgerhook.processor.commerce.quotes import require_agreed_price
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.money_movement.orders.customer_status import require_ordering_enabled
from ledgerhook.processor.money_movement.orders.lifecycle import price_order
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.records.orders import Order


class OrderDraft(CustomerRow, frozen=True, gc=False):
    """The stored fields of a future order. A customer has at most one open draft of each type.

    `resource_name` is also the prefix of the draft's event types.
    """

    id_prefix: ClassVar[str]
    lifetime: ClassVar[timedelta]
    """The time from the last save to expiry."""
    updatable_columns = frozenset(
        {"choice", "expires_at", "status", "order_id", "catalog_version_id"}
    )

    id: str
    customer_id: str
    choice: dict[str, Any]
    expires_at: datetime
    status: str
    order_id: str | None
    catalog_version_id: str | None
    """The version of the plan or add-on when the draft was last saved."""


@cache
def _get_open_index(draft_type: type[OrderDraft]) -> Index[Any]:
    return Index(
        draft_type,
        "customer_id",
        where="status = 'open'",
        predicate=lambda row: row.status == "open",
    )


def find_open_draft[D: OrderDraft](
    uow: UnitOfWork, draft_type: type[D], customer_id: str
) -> D | None:
    """Return the customer's draft with status `open`, even if it is past `expires_at`."""
    return uow.find_row(_get_open_index(draft_type), customer_id)


def find_unexpired_draft[D: OrderDraft](
    uow: UnitOfWork, draft_type: type[D], customer_id: str
) -> D | None:
    draft = find_open_draft(uow, draft_type, customer_id)
    return draft if draft and draft.expires_at > uow.now else None


def require_open_draft[D: OrderDraft](uow: UnitOfWork, draft_type: type[D], customer_id: str) -> D:
    draft = find_unexpired_draft(uow, draft_type, customer_id)
    if draft is None:
        raise NotFoundError(draft_type.resource_name, customer_id)
    return draft


def refresh_draft[D: OrderDraft](uow: UnitOfWork, draft_type: type[D], draft_id: str) -> D:
    """Return the draft, after expiring it if it is open and past `expires_at`."""
    draft = uow.require_row(draft_type, draft_id)
    if draft.status == "open" and draft.expires_at <= uow.now:
        return close_draft(uow, draft, "expired")
    return draft


def save_draft[D: OrderDraft](
    uow: UnitOfWork, draft_type: type[D], choice: dict[str, Any], quote: Order, /, **columns: Any
) -> D:
    """Create or overwrite the customer's open draft. `columns` are those that `draft_type` adds."""
    open_draft = find_open_draft(uow, draft_type, quote.customer_id)
    if open_draft and refresh_draft(uow, draft_type, open_draft.id).status == "open":
        draft_id = open_draft.id
    else:
        draft_id = uow.generate_id(draft_type.id_prefix)
    expires_at, version_id = uow.now + draft_type.lifetime, get_order_version_id(quote)
    return uow.upsert_row(
        draft_type(
            draft_id, quote.customer_id, choice, expires_at, "open", None, version_id, **columns
        )
    )


def reprice_draft(
    uow: UnitOfWork, draft: OrderDraft, agreed_minor: int
) -> tuple[OrderRequest, Order]:
    """Return the request that confirms `draft`, and the unsaved order that it would create.

    Raise if that order exceeds `agreed_minor`, or grants less than when `draft` was saved.
    """
    require_ordering_enabled(uow, draft.customer_id)
    _validate_open(draft)
    request = OrderRequest.from_choice(draft.customer_id, draft.choice)
    quote = price_order(uow, request)
    require_agreed_price(quote, agreed_minor)
    if quote.terms:
        if draft.catalog_version_id:
            agreed = uow.require_row(CatalogVersion, draft.catalog_version_id)
        else:
            saved_at, is_named = draft.expires_at - draft.lifetime, request.plan or request.addon
            agreed = infer_agreed_version(uow, quote, saved_at, is_item_named=bool(is_named))
        reject_worse_terms(list_worse_terms(agreed, get_order_version(uow, quote), quote.currency))
    return request, quote


def cancel_draft[D: OrderDraft](uow: UnitOfWork, draft_type: type[D], draft_id: str) -> D:
    draft = refresh_draft(uow, draft_type, draft_id)
    if draft.status == "cancelled":
        return draft
    _validate_open(draft)
    return close_draft(uow, draft, "cancelled")


def close_draft[D: OrderDraft](uow: UnitOfWork, draft: D, status: str, **changes: Any) -> D:
    """Set the final `status`, and emit the event of the same name."""
    draft = uow.update(draft, status=status, **changes)
    with derive_event_ids(uow, draft.id):
        emit_event(uow, f"{draft.resource_name}.{status}", draft.id, draft)
    return draft


def _validate_open(draft: OrderDraft) -> None:
    if draft.status != "open":
        detail = f"The {draft.resource_name.replace('_', ' ')} is {draft.status}."
        raise ConflictError(f"{draft.resource_name}_not_open", detail, state=draft.status)
