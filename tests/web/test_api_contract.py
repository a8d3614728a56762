"""Invariants of every route. The tests iterate over `ROUTES`, so a new route is covered."""

import asyncio
import dataclasses
import os
import re
from typing import get_args

import aiohttp
import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi import checks

from ledgerhook.processor.infrastructure.access.keys import Scope
from ledgerhook.processor.infrastructure.api.routing import ROUTES
from ledgerhook.web.openapi import build_openapi_document
from tests.harness import run_server

EXAMPLE_COUNT = int(os.environ.get("API_EXAMPLES", "3"))
RESPONSE_CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
SUFFICIENT_SCOPES = {
    "read": {"read", "orders", "refunds", "operator", "admin"},
    "orders": {"orders", "operator", "admin"},
    "refunds": {"refunds", "operator", "admin"},
    "operator": {"operator", "admin"},
    "admin": {"admin"},
}


async def test_every_route_rejects_missing_key_and_insufficient_scope(harness):
    keys = {scope: await harness.create_api_key(scope) for scope in get_args(Scope)}
    for route in ROUTES.values():
        path = re.sub(r"{\w+}", "x", route.path)
        async with harness.http.request(route.method, f"{harness.url}/v1/admin{path}") as response:
            assert response.status == 401, route.name
        for scope in keys.keys() - SUFFICIENT_SCOPES[route.scope]:
            await harness.call_api(route.method, path, key=keys[scope], expected_status=403)


def test_read_scope_has_no_mutating_routes():
    mutating_paths = [
        route.path for route in ROUTES.values() if route.scope == "read" and route.method != "GET"
    ]
    assert [path for path in mutating_paths if not path.endswith(("/preview", "/quotes"))] == []


async def test_reference_page_lists_every_route_and_loads_no_external_resources(harness):
    async with harness.http.get(f"{harness.url}/docs") as response:
        page = await response.text()
    assert all(f"{route.method} /v1/admin{route.path}</h3>" in page for route in ROUTES.values())
    assert not re.search(r"<script|<link|src=|url\(", page)
    assert set(re.findall(r'href="#?([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")
async def test_generated_requests_get_no_5xx_and_responses_match_schema(harness, stripe, receiver):
    known_values = await _seed_resources(harness, stripe, receiver)
    receiver.status, blocked_hosts = 400, []

    async def block_external_hosts(request, handler):
        if request.url.host != "127.0.0.1":
            blocked_hosts.append(request.url.host)
            raise aiohttp.ClientConnectionError
        return await handler(request)

    async with (
        aiohttp.ClientSession(middlewares=[block_external_hosts]) as session,
        run_server(
            dataclasses.replace(
                harness.services, http=dataclasses.replace(harness.services.http, session=session)
            )
        ) as url,
    ):
        successful_routes = await asyncio.to_thread(
            _fuzz_routes, url, harness.api_key, known_values, receiver.url
        )
    assert blocked_hosts == []
    assert len(successful_routes) > len(ROUTES) / 2, ROUTES.keys() - successful_routes


async def _seed_resources(harness, stripe, receiver):
    """Create resources for generated requests to reference. Return values by parameter name."""
    await receiver.register_endpoint(harness, "stripe")
    await harness.put("/providers/sandbox", {"kind": "sandbox"})
    await harness.credit_wallet(100)
    order = await harness.create_order()
    payment = await harness.pay_order(stripe, order)
    await harness.post(f"/payments/{payment['id']}/refunds", {"reason": "x", "amount_minor": 1})
    await harness.drain_queues()
    await harness.pay_order(stripe, await harness.create_order(), 1)
    known_values = {
        "customer_id": "ann",
        "currency": "EUR",
        "name": "stripe",
        "provider": "sandbox",
    }
    for resource_name in ("order", "payment", "refund", "case", "event", "fulfillment", "webhook"):
        known_values[f"{resource_name}_id"] = (await harness.list_resources(f"/{resource_name}s"))[
            -1
        ]["id"]
    return known_values | {
        "transaction_id": (await harness.list_resources("/ledger/transactions"))[0]["id"]
    }


def _fuzz_routes(url, key, known_values, loopback_url):
    schema = schemathesis.openapi.from_dict(build_openapi_document())
    schema.validate()
    successful_routes, failures = set(), {}
    with requests.Session() as session:
        session.trust_env = False
        # Run writes first, so that reads return more data.
        for route in sorted(
            ROUTES.values(), key=lambda route: (route.method != "PUT", route.method == "GET")
        ):
            for index, case in enumerate(
                _generate_cases(schema[f"/v1/admin{route.path}"][route.method])
            ):
                _sanitize_case(case, route, loopback_url)
                if index % 3 != 2 and route.method != "DELETE":
                    _substitute_known_values(case, known_values)
                headers = {"Authorization": f"Bearer {key}", "Idempotency-Key": str(index)}
                response = case.call(base_url=url, session=session, headers=headers)
                try:
                    case.validate_response(response, checks=RESPONSE_CHECKS)
                except FailureGroup as failure:
                    failures[route.name] = failure.message
                if response.status_code < 300:
                    successful_routes.add(route.name)
    assert not failures, "\n".join(failures.values())
    return successful_routes


def _generate_cases(operation):
    cases = []
    for mode in GenerationMode:

        @settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate])
        @given(operation.as_strategy(generation_mode=mode))
        def collect_case(case):
            cases.append(case)

        collect_case()
    return cases


def _sanitize_case(case, route, loopback_url):
    """Set all URLs, defaults too, to `loopback_url`; disable long polling and maintenance mode."""

    def sanitize_value(value):
        if isinstance(value, dict):
            return {
                name: 0 if name == "wait_seconds" else sanitize_value(field_value)
                for name, field_value in value.items()
            }
        if isinstance(value, list):
            return [sanitize_value(item) for item in value]
        return loopback_url if isinstance(value, str) and "://" in value else value

    case.body, case.query = sanitize_value(case.body), sanitize_value(case.query)
    if isinstance(case.body, dict):
        if "api_url" in route.body_model.model_fields:
            case.body["api_url"] = loopback_url
        if route.path == "/maintenance":
            case.body["enabled"] = False


def _substitute_known_values(case, known_values):
    for request_part in (case.path_parameters, case.query, case.body):
        if isinstance(request_part, dict):
            request_part.update(
                {name: known_values[name] for name in request_part.keys() & known_values.keys()}
            )
