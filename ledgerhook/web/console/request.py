"""An authenticated console request. Pages read and write only through the admin routes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from ledgerhook.processor.infrastructure.access.keys import ApiKey
from ledgerhook.processor.infrastructure.access.sessions import derive_token
from ledgerhook.processor.infrastructure.api.request import invoke_route
from ledgerhook.processor.infrastructure.api.routing import ROUTES
from ledgerhook.web.context import SERVICES, get_public_origin


@dataclass(frozen=True)
class ConsoleRequest:
    request: web.Request
    key: ApiKey
    token: str

    @property
    def form_token(self) -> str:
        return derive_token(self.token, "form")

    def can_call_route(self, route_name: str) -> bool:
        return self.key.has_scope(ROUTES[route_name].scope)

    async def read_route(self, route_name: str, /, **parameters: Any) -> Any:
        """Call the route with the path and query `parameters`, omitting empty ones."""
        return await self.call_route(
            route_name, {name: str(value) for name, value in parameters.items() if value}
        )

    async def list_rows(self, route_name: str, /, **parameters: Any) -> list[Any]:
        return list((await self.read_route(route_name, **parameters)).data)

    async def call_route(
        self,
        route_name: str,
        parameters: Mapping[str, str],
        body: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        route = ROUTES[route_name]
        return await invoke_route(
            self.request.config_dict[SERVICES],
            self.key,
            route,
            path=parameters,
            query=[
                (name, parameters[name])
                for name in parameters.keys() - route.path_model.model_fields
            ],
            body=msgspec.json.encode(body or {}),
            idempotency_key=idempotency_key,
            origin=get_public_origin(self.request),
        )

    def build_current_url(self, **changes: Any) -> str:
        """Return the current URL with `changes` applied to its query, resetting the cursor."""
        query = {**self.request.query, "cursor": None, **changes}
        return "?" + urlencode({name: value for name, value in query.items() if value})
