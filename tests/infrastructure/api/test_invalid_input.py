"""Invalid input gets a 422 that names its field, on every route."""

import asyncio
import csv
import io
import json
import re

from yarl import URL

from ledgerhook.client import verify_delivery
from ledgerhook.processor.infrastructure.api.routing import ROUTES
from ledgerhook.processor.infrastructure.api.spreadsheet import encode_csv_rows
from ledgerhook.processor.infrastructure.api.validation import MAX_NESTING_DEPTH
from ledgerhook.web.openapi import build_openapi_document

INVALID_JSON_VALUES = (
    *(b"NaN", b"-Infinity", b"1e999", b"9" * 5000, b'{"a": NaN, "b": "\\u0000"}'),
    *(b'"\\u0000"', b'"\\ud83d"', b'"\xff"', b'{"\\udc00": 1}', b'{"a": 1, "a": 2}'),
    b"[" * 199 + b"]" * 199,
)
INVALID_URL_VALUES = ("a%00", "a%FF", "%ED%A0%BD")
ORDER_JSON = '{"customer_id": "ann", "operation": "goods", "currency": "EUR", "subtotal_minor": 1'


def build_path(route, **overrides):
    values = {"currency": "EUR", "type": "underpayment"} | overrides
    return re.sub(r"{(\w+)}", lambda match: values.get(match[1], "1"), route.path)


def iterate_invalid_requests(route):
    """Yield `(field, path, body)`, where `field` has an invalid value."""
    path = build_path(route)
    for field in route.path_model.model_fields:
        for value in INVALID_URL_VALUES:
            yield field, build_path(route, **{field: value}), None
    for index, field in enumerate(route.query_model.model_fields if route.query_model else ()):
        yield field, f"{path}?{field}={INVALID_URL_VALUES[index % len(INVALID_URL_VALUES)]}", None
        if index == 0:
            yield field, f"{path}?{field}=1&{field}=2", None
    if route.body_model:
        field = next(reversed(route.body_model.model_fields), "unknown")
        for value in INVALID_JSON_VALUES:
            yield field, path, b'{"%s": %s}' % (field.encode(), value)


async def send_request(harness, method, path, body):
    url = URL(f"{harness.url}/v1/admin{path}", encoded=True)
    headers = {"Authorization": f"Bearer {harness.api_key}", "Idempotency-Key": "key"}
    async with harness.http.request(method, url, data=body, headers=headers) as response:
        return response.status, await response.json()


async def test_every_route_rejects_invalid_input_and_names_the_field(harness):
    async def check_request(route, field, path, body):
        status, problem = await send_request(harness, route.method, path, body)
        fields = [error["field"].partition(".")[0] for error in problem.get("errors", ())]
        assert (status, fields) == (422, [field]), (route.name, path, body, problem)

    for route in ROUTES.values():
        await asyncio.gather(
            *(check_request(route, *request) for request in iterate_invalid_requests(route))
        )


def test_every_numeric_input_has_a_maximum():
    document = build_openapi_document()

    def iterate_unbounded(node, location):
        if isinstance(node, list):
            for item in node:
                yield from iterate_unbounded(item, location)
        elif isinstance(node, dict):
            if isinstance(reference := node.get("$ref"), str):
                name = reference.rpartition("/")[2]
                yield from iterate_unbounded(document["components"]["schemas"][name], name)
            is_bounded = node.keys() & {"enum", "const", "maximum", "exclusiveMaximum"}
            if node.get("type") in ("integer", "number") and not is_bounded:
                yield location
            for key, value in node.items():
                if key != "responses":
                    yield from iterate_unbounded(value, f"{location}/{key}")

    assert list(iterate_unbounded(document["paths"], "")) == []


async def test_header_with_invalid_utf8_is_rejected(harness):
    url, body = URL(harness.url), f"{ORDER_JSON}}}".encode()
    for field in ("Idempotency-Key", "Host"):
        headers = {"Host": "shop", "Idempotency-Key": "key", field: "caf\xe9"}
        headers |= {"Authorization": f"Bearer {harness.api_key}", "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        reader, writer = await asyncio.open_connection(url.host, url.port)
        head = f"POST /v1/admin/orders HTTP/1.1\r\n{lines}Connection: close\r\n\r\n"
        writer.write(head.encode("latin-1") + body)
        response = await reader.read()
        writer.close()
        assert json.loads(response.partition(b"\r\n\r\n")[2])["errors"][0]["field"] == field
    assert await harness.count_rows("orders") == 0


async def test_client_reads_back_the_most_extreme_metadata_that_is_accepted(harness, receiver):
    await receiver.register_endpoint(harness)
    depth = MAX_NESTING_DEPTH - 2
    metadata = {"deep": json.loads("[" * depth + "]" * depth), "text": "\U0001f600\uffff\x01"}
    metadata |= {"integer": -(10**300), "small": 5e-324, "fraction": 0.1}
    order = await harness.create_order(metadata=metadata)
    await harness.post(f"/orders/{order['id']}/cancel")
    await harness.drain_queues()

    events = [verify_delivery(receiver.secret, *request[1:]) for request in receiver.requests]
    assert [event.data["metadata"] for event in events] == [metadata, metadata]
    body = f'{ORDER_JSON}, "metadata": {json.dumps({"deep": [metadata["deep"]]})}}}'
    assert (await send_request(harness, "POST", "/orders", body))[0] == 422


def test_csv_keeps_distinct_values_distinct():
    values = ["+4915112345", "'+4915112345", "''+4915112345", "'ann", "ann", "007"]
    cells = [cell for (cell,) in csv.reader(io.StringIO(encode_csv_rows(zip(values)).decode()))]
    assert [cell.removeprefix("'") for cell in cells] == values
    assert cells[0] == "'+4915112345"
