"""Events for the merchant's services, and notifications for operators."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from pydantic import AfterValidator, BaseModel, Field

from ledgerhook.processor.base.hooks import Registry
from ledgerhook.processor.infrastructure.api.fields import CaseInsensitive
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import allocate_event_id

NotificationType = Literal["settlement", "case", "failure"]

EVENT_TYPES: Registry[str, type[BaseModel]] = Registry()
"""Maps each event type to the model of its data."""


class Event(Row, frozen=True, gc=False):
    table = "events"
    key = None

    type: str
    subject_id: str
    data: str
    created_at: datetime
    derived_id: str | None


class StoredEvent(Row, frozen=True, gc=False):
    table = "published_events"

    type: str
    subject_id: str
    data: str
    created_at: datetime
    id: int
    """Its position in the feed."""
    event_id: str


EVENT_BY_ID = Index(
    StoredEvent,
    "event_id",
    where="t.id = position_of(requested.event_id)",
    unprotected="an event_id is known only after its event is committed",
)


class EventCursor(Row, frozen=True, gc=False):
    table = "event_marks"
    key = "name"
    on_conflict = "DO NOTHING"

    name: Literal["fulfillment", "purged"]
    position: int


class Notification(Row, frozen=True, gc=False):
    table = "notices"
    key = None

    kind: NotificationType
    subject_id: str
    label: str
    amount_minor: int | None
    currency: str | None
    created_at: datetime


class EventGroup(dict[str, type[BaseModel]]):
    """Event types that share `model`. They can be emitted once listed in `wiring.py`."""

    def __init__(self, model: type[BaseModel], *event_types: str) -> None:
        super().__init__(dict.fromkeys(event_types, model))


def match_event_types(pattern: str) -> list[str]:
    """Return the event types that match `pattern`: one type, a group (`order.*`) or `*`."""
    return [type for type in EVENT_TYPES if pattern in (type, type.partition(".")[0] + ".*", "*")]


def _validate_event_pattern(pattern: str) -> str:
    if not match_event_types(pattern):
        raise ValueError(f"must be *, a group such as order.*, or one of {', '.join(EVENT_TYPES)}")
    return pattern


EventPattern = Annotated[
    str,
    CaseInsensitive,
    AfterValidator(_validate_event_pattern),
    Field(examples=["order.paid", "refund.*"]),
]


def emit_event(
    uow: UnitOfWork, type: str, subject_id: str, row: Row, /, **extra_fields: Any
) -> None:
    """Add an event whose data is the model of `type`, filled from `row` and `extra_fields`."""
    data_json = msgspec.json.encode(project_fields(EVENT_TYPES[type], row, **extra_fields)).decode()
    uow.add(Event(type, subject_id, data_json, uow.now, allocate_event_id(uow, type, row)))


def project_fields(
    model: type[BaseModel], source: object, /, **extra_fields: Any
) -> msgspec.Struct:
    """Return the fields of `model`, unvalidated, from `source`'s attributes and `extra_fields`."""
    struct_type, get_source_values = _build_projection(model, *extra_fields)
    return struct_type(*get_source_values(source), *extra_fields.values())


@cache
def _build_projection(
    model: type[BaseModel], *extra_names: str
) -> tuple[type[msgspec.Struct], Callable[[object], Any]]:
    if unknown_names := set(extra_names) - model.model_fields.keys():
        raise TypeError(f"{model.__name__} has no {unknown_names}")
    source_names = [name for name in model.model_fields if name not in extra_names]
    return msgspec.defstruct(model.__name__, [*source_names, *extra_names], gc=False), attrgetter(
        *source_names
    )


def add_notification(
    uow: UnitOfWork,
    kind: NotificationType,
    subject_id: str,
    label: str,
    amount_minor: int | None = None,
    currency: str | None = None,
) -> None:
    """Add a notification. `label` is an internal value, such as a case type, never caller input."""
    uow.add(Notification(kind, subject_id, label, amount_minor, currency, uow.now))
