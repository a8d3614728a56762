"""The OpenAPI document, generated from the routes and their request and response models."""

import inspect
import re
from functools import cache
from http import HTTPStatus
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.processor.infrastructure.api.routing import PREFIX, ROUTES, Route
from ledgerhook.processor.infrastructure.outbox.events import EVENT_TYPES
from ledgerhook.processor.money_movement.fulfillment.dispatch import MESSAGE_TYPE
from ledgerhook.processor.money_movement.fulfillment.status import FulfillmentView
from ledgerhook.processor.wiring import register_features

type Json = dict[str, Any]
_SCHEMA_REF_PREFIX = "#/components/schemas/"
_API_DESCRIPTION = (
    "Send `Authorization: Bearer KEY`. Amounts are whole minor units, such as cents. A POST that"
    " is sent again with the same `Idempotency-Key` and body repeats its answer. Lists are newest"
    " first, and continue from `next_cursor`."
)


class Problem(BaseModel):
    """An RFC 9457 error. Some codes add figures, such as `refundable_minor`."""

    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    code: str = Field(description="Stable: branch on this.")
    detail: str = Field(description="For people; it may change.")


class _SchemaRegistry:
    """The JSON schemas of all models, with unique names."""

    def __init__(self, messages: dict[str, type[BaseModel]]) -> None:
        routes = ROUTES.values()
        request_models = [
            model
            for route in routes
            for model in (route.path_model, route.query_model, route.body_model)
            if model
        ]
        response_models = [
            model
            for route in routes
            for model in _get_response_models(route)
            if model is not Download
        ]
        model_modes: list[tuple[type[BaseModel], JsonSchemaMode]] = [
            *((model, "validation") for model in request_models),
            *(
                (model, "serialization")
                for model in (Problem, *response_models, *messages.values())
            ),
        ]
        self.refs, document = models_json_schema(
            model_modes, ref_template=_SCHEMA_REF_PREFIX + "{model}"
        )
        self.definitions: Json = document["$defs"]
        self._inlined_names: set[str] = set()

    def inline_schema(self, model: type[BaseModel]) -> Json:
        name = self.refs[model, "validation"]["$ref"].removeprefix(_SCHEMA_REF_PREFIX)
        self._inlined_names.add(name)
        return dict(self.definitions[name])

    def get_shared_schemas(self) -> Json:
        return {
            name: schema
            for name, schema in self.definitions.items()
            if name not in self._inlined_names
        }


def _get_response_models(route: Route) -> tuple[Any, ...]:
    return get_args(route.response_model) or (route.response_model,)


@cache
def build_openapi_document() -> Json:
    register_features()
    messages = {MESSAGE_TYPE: FulfillmentView} | dict(sorted(EVENT_TYPES.items()))
    schemas = _SchemaRegistry(messages)
    paths: dict[str, Json] = {}
    for route in sorted(ROUTES.values(), key=lambda route: (route.path, route.method)):
        paths.setdefault(PREFIX + route.path, {})[route.method.lower()] = _build_operation(
            route, schemas
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ledgerhook", "version": "v1", "description": _API_DESCRIPTION},
        "security": [{"apiKey": []}],
        "paths": paths,
        "webhooks": {
            type: {"post": _build_webhook_operation(type, schemas.refs[model, "serialization"])}
            for type, model in messages.items()
        },
        "components": {
            "schemas": schemas.get_shared_schemas(),
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(route: Route, schemas: _SchemaRegistry) -> Json:
    description = " ".join((inspect.getdoc(route.handler) or route.name).split())
    parameters = _build_parameters("path", schemas.inline_schema(route.path_model))
    if route.query_model:
        parameters += _build_parameters("query", schemas.inline_schema(route.query_model))
    if route.method == "POST":
        key_schema = {"type": "string", "minLength": 1, "maxLength": 255}
        parameters.append(
            {
                "name": "Idempotency-Key",
                "in": "header",
                "required": route.requires_idempotency_key,
                "schema": key_schema,
            }
        )
    response_content: Json = {}
    for model in _get_response_models(route):
        if model is Download:
            response_content["text/csv"] = {"schema": {"type": "string"}}
        else:
            response_content["application/json"] = {"schema": schemas.refs[model, "serialization"]}
    problem = {"application/problem+json": {"schema": schemas.refs[Problem, "serialization"]}}
    operation = {
        "operationId": route.name,
        "tags": [route.path.split("/")[1].partition(".")[0]],
        "summary": re.split(r"\.(?: |$)", description)[0],
        "description": description,
        "security": [{"apiKey": [route.scope]}],
        "parameters": parameters,
        "responses": {
            str(route.status): {
                "description": HTTPStatus(route.status).phrase,
                "content": response_content,
            },
            "4XX": {"description": "Refused; `code` says why.", "content": problem},
            "5XX": {"description": "Send it again later, with the same key.", "content": problem},
        },
    }
    if route.body_model:
        is_required = any(field.is_required() for field in route.body_model.model_fields.values())
        content = {"application/json": {"schema": schemas.refs[route.body_model, "validation"]}}
        operation["requestBody"] = {"required": is_required, "content": content}
    return operation


def _build_parameters(location: str, model: Json) -> list[Json]:
    return [
        {
            "name": name,
            "in": location,
            "required": name in model.get("required", ()),
            "description": schema.get("description", ""),
            "schema": _remove_null_type(schema),
        }
        for name, schema in model["properties"].items()
    ]


def _remove_null_type(schema: Json) -> Json:
    """Remove null from `schema`: a URL omits an optional parameter instead."""
    keywords = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    return keywords | ({"anyOf": options} if len(options) > 1 else options[0] if options else {})


def _build_webhook_operation(type: str, data_schema: Json) -> Json:
    fields = {
        "id": {"type": "string", "description": "The same in every attempt."},
        "type": {"type": "string", "const": type},
        "timestamp": {"type": "string", "format": "date-time"},
        "subject_id": {"type": "string"},
        "data": data_schema,
    }
    body = {"type": "object", "properties": fields, "required": list(fields)}
    return {
        "security": [],
        "parameters": [
            {"name": name, "in": "header", "required": True, "schema": {"type": "string"}}
            for name in ("webhook-id", "webhook-timestamp", "webhook-signature")
        ],
        "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
        "responses": {"2XX": {"description": "Accepted. Anything else is tried again."}},
    }
