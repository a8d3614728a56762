"""The definition of an admin route.

A handler takes the `Request`, then its path parameters by name, then `body` or `query`, each
annotated with the type that validates it. Its return annotation is the response model.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from ledgerhook.processor.base.hooks import Registry
from ledgerhook.processor.infrastructure.access.keys import Scope

PREFIX = "/v1/admin"

type Handler = Callable[..., Awaitable[Any]]


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    """The OpenAPI `operationId` and the audit log's `action`, so it never changes."""
    method: str
    path: str
    scope: Scope
    handler: Handler
    status: int
    requires_idempotency_key: bool
    """Whether `Idempotency-Key` is required. Every POST route accepts one."""
    max_body_bytes: int | None = None
    """Replaces the server's default limit."""

    @cached_property
    def _type_hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler, include_extras=True)

    @cached_property
    def path_model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            name: (type_hint, ...)
            for name, type_hint in self._type_hints.items()
            if f"{{{name}}}" in self.path
        }
        return create_model(f"{self.name}_path", **fields)

    @property
    def body_model(self) -> type[BaseModel] | None:
        return self._type_hints.get("body")

    @property
    def query_model(self) -> type[BaseModel] | None:
        return self._type_hints.get("query")

    @property
    def response_model(self) -> Any:
        return self._type_hints["return"]


ROUTES: Registry[str, Route] = Registry()


def route(
    method: str,
    path: str,
    scope: Scope,
    *,
    name: str,
    status: int = 200,
    requires_idempotency_key: bool = False,
    max_body_bytes: int | None = None,
) -> Callable[[Handler], Route]:
    """Define a route. It is served only if `wiring.py` lists its module."""
    return lambda handler: Route(
        name, method, path, scope, handler, status, requires_idempotency_key, max_body_bytes
    )


def collect_routes(*modules: ModuleType) -> list[Route]:
    """Return the routes that `modules` define, in the order of their definitions."""
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Route) and value.handler.__module__ == module.__name__
    ]
