"""One route invocation: scope check, input validation, idempotency and audit record."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime, timedelta
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError

from ledgerhook.processor.base.errors import (
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    RequestError,
)
from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.access.keys import ApiKey
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.api.routing import Route
from ledgerhook.processor.infrastructure.api.validation import (
    validate_json_body,
    validate_parameters,
)
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, NotLoaded, UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.services import Services

RESPONSE_RETENTION = timedelta(days=30)


def _get_response_lock_name(key: str) -> str:
    return "answer:" + key


class StoredResponse(Row, frozen=True, gc=False):
    table = "api_answers"
    encrypted_columns = ("answer",)

    id: str
    body_hash: bytes
    answer: bytes | None
    retain_until: datetime | None
    """None once retention has cleared `answer`. The row stays, so the key is never used again."""

    def get_lock_name(self) -> str:
        return _get_response_lock_name(self.id)


_RESPONSE_BY_KEY = Index(StoredResponse, "id", get_lock_name=_get_response_lock_name)


class Request(msgspec.Struct, frozen=True):
    services: Services
    caller: ApiKey
    route: Route
    target: str
    """The path below `/v1/admin`."""
    origin: str
    """The public base URL of this installation."""
    body: BaseModel | None
    key: str
    """The hash of the path and the caller's idempotency key; empty if there is no key."""
    caller_key: str = ""
    """The idempotency key as sent. Unlike `key`, it does not depend on the ids in the path."""

    @property
    def db(self) -> Database:
        return self.services.db

    async def commit_command[V: BaseModel](
        self,
        command: Command[V],
        *,
        separate_batch: bool = False,
        should_store: Callable[[V], bool] | None = None,
        refresh_response: Callable[[UnitOfWork, V], V] = lambda _uow, response: response,
    ) -> V:
        """Commit `command` with its audit record, unless `self.key` has a stored response.

        A response for which `should_store` returns False is neither audited nor stored.
        `refresh_response` updates a stored response before it is replayed.
        """
        body_hash = _hash_body(self.body)

        def execute_idempotently(uow: UnitOfWork) -> V:
            try:
                stored_response = uow.find_row(_RESPONSE_BY_KEY, self.key) if self.key else None
            except NotLoaded:
                uow.prefetch_inputs(command)  # most keys are new, so load its inputs in this round
                raise
            if stored_response:
                return refresh_response(uow, self._replay_response(uow, stored_response, body_hash))
            # A key whose response may not be stored can commit more than once.
            is_single_use = self.key and not should_store
            with derive_event_ids(uow, self.key, body_hash) if is_single_use else nullcontext():
                response = command(uow)
            if should_store and not should_store(response):
                return response
            body_fields = vars(self.body) if self.body else {}
            reason = body_fields.get("reason") or body_fields.get("note")
            subject_id = getattr(response, "id", None)
            record_audit(uow, self.caller, self.route.name, self.target, subject_id, reason)
            if self.key:
                encrypted_response = uow.cipher.encrypt_value(
                    response.model_dump_json().encode(), self.key
                )
                uow.add(
                    StoredResponse(
                        self.key, body_hash, encrypted_response, uow.now + RESPONSE_RETENTION
                    )
                )
            return response

        return await self.db.commit_command(execute_idempotently, separate_batch=separate_batch)

    async def read_view[W: View](self, view_type: type[W], row_type: type[Row], key: Any) -> W:
        """Return the `view_type` of the stored `row_type` row with primary key `key`."""
        return await self.db.read_snapshot(
            lambda uow: view_type.build_view(uow, uow.require_row(row_type, key))
        )

    async def get_stored_response(self) -> Any:
        """Return the response stored under `self.key`, or None."""

        def read_response(uow: UnitOfWork) -> Any:
            stored_response = uow.get(StoredResponse, self.key)
            return stored_response and self._replay_response(
                uow, stored_response, _hash_body(self.body)
            )

        response = await self.db.read_snapshot(read_response) if self.key else None
        if response:
            await self.db.wait_for_replication()
        return response

    def _replay_response(
        self, uow: UnitOfWork, stored_response: StoredResponse, body_hash: bytes
    ) -> Any:
        if stored_response.answer is None:
            detail = (
                f"The request with this Idempotency-Key was executed over {RESPONSE_RETENTION.days}"
                " days ago, and its response is no longer stored. Use a new key for a new request."
            )
            raise ConflictError("idempotency_key_reused", detail)
        if stored_response.body_hash != body_hash:
            raise build_key_reuse_error()
        response_json = uow.cipher.decrypt_value(stored_response.answer, stored_response.id)
        return self.route.response_model.model_validate_json(response_json)


def build_key_reuse_error() -> ConflictError:
    detail = "This Idempotency-Key was used for another request. Use a new key for a new request."
    return ConflictError("idempotency_key_reused", detail)


def _hash_body(body: BaseModel | None) -> bytes:
    body_fields = body.model_dump(mode="json", exclude_defaults=True) if body else None
    return hashlib.sha256(msgspec.json.encode(body_fields, order="sorted")).digest()


async def invoke_route(
    services: Services,
    caller: ApiKey,
    route: Route,
    *,
    path: Mapping[str, str],
    query: Sequence[tuple[str, str]],
    body: bytes,
    idempotency_key: str | None,
    origin: str,
) -> Any:
    if not caller.has_scope(route.scope):
        detail = f"This needs a key with the scope {route.scope!r}."
        raise ForbiddenError("insufficient_scope", detail, required_scope=route.scope)
    with translate_validation_errors():
        validate_parameters(
            [*path.items(), ("Idempotency-Key", idempotency_key or ""), ("Host", origin)]
        )
        arguments = dict(route.path_model.model_validate(path))
        target = route.path.format_map(arguments)
        if route.query_model:
            validate_parameters(query)
            arguments["query"] = route.query_model.model_validate(dict(query))
        if route.body_model:
            body = body or b"{}"
            validate_json_body(body)
            arguments["body"] = route.body_model.model_validate_json(body)
    key = _build_scoped_key(route, target, idempotency_key)
    request = Request(
        services, caller, route, target, origin, arguments.get("body"), key, idempotency_key or ""
    )
    return await route.handler(request, **arguments)


def _build_scoped_key(route: Route, target: str, idempotency_key: str | None) -> str:
    if route.method != "POST" or not (idempotency_key or route.requires_idempotency_key):
        return ""
    if not idempotency_key or len(idempotency_key) > 255:
        detail = "Send an Idempotency-Key header of 1 to 255 characters, unique to this request."
        raise RequestError("idempotency_key_required", detail)
    return hashlib.sha256(f"{target}\n{idempotency_key}".encode()).hexdigest()[:40]


def build_field_error(
    field: str, message: str, code: str = "invalid_request", **extensions: Any
) -> InvalidRequestError:
    return InvalidRequestError(
        code, f"{field}: {message}", errors=[{"field": field, "message": message}], **extensions
    )


@contextmanager
def translate_validation_errors(*prefix: str) -> Iterator[None]:
    """Convert a `ValidationError` to an `InvalidRequestError` with field names but no values."""
    try:
        yield
    except ValidationError as validation_error:
        errors = [
            {
                "field": ".".join(map(str, (*prefix, *error["loc"]))) or "body",
                "message": error["msg"].removeprefix("Value error, "),
            }
            for error in validation_error.errors()[:20]
        ]
        detail = "; ".join(f"{error['field']}: {error['message']}" for error in errors)
        raise InvalidRequestError("invalid_request", detail, errors=errors) from None
