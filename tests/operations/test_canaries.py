"""Secrets and contact data are submitted through every input, and leak into no output."""

import asyncio
import base64
import json
import re
from contextlib import AsyncExitStack

import redis

from ledgerhook.processor.infrastructure.api.routing import ROUTES
from tests.commerce.support import issue_access_code, put_plan, redeem_code
from tests.fakes.base import Fault
from tests.fakes.webhook_receiver import run_receiver
from tests.harness import ENCRYPTION_KEY, AppHarness, wait_until
from tests.operations.support import run_postgres_tool, scrape_metrics
from tests.providers.provider_harness import FAKE_PROVIDERS, ProviderHarness
from tests.providers.test_receipts import EMAIL as RECEIPT_EMAIL
from tests.providers.test_receipts import RECEIPTS
from tests.support import CliProcess, build_signed_delivery, modify_stripe_delivery
from tests.web.console.console_client import ConsoleClient

CANARY = "canary7f3a"
"""A substring of every secret that the test defines. The fakes and the app generate the rest."""
EMAIL = f"{CANARY}@example.com"
PUBLIC_CREDENTIAL_FIELDS = {"shop_id", "terminal_key", "merchant_account"}


def list_encodings(secret):
    """Return `secret` as plain text, hex (as in a dump) and base64 (as in a header)."""
    return [secret, secret.encode().hex(), base64.b64encode(secret.encode()).decode()[:-4]]


async def inject_provider_secrets(harness, stack):
    secrets = [RECEIPT_EMAIL]
    for provider_type, fake_class in FAKE_PROVIDERS.items():
        provider_harness = await ProviderHarness(
            harness, await stack.enter_async_context(fake_class())
        ).configure_provider()
        for name, value in provider_harness.fake.credentials.items():
            if name not in PUBLIC_CREDENTIAL_FIELDS:
                secrets += value if isinstance(value, list) else [value]
        await harness.post(f"/providers/{provider_harness.name}/check")
        payment = await provider_harness.create_checkout(
            **({"receipt": RECEIPTS[provider_type]} if provider_type in RECEIPTS else {})
        )
        await provider_harness.post_webhooks(
            *provider_harness.fake.pay_checkout(payment["checkout_url"])
        )
        await wait_until(provider_harness.get_clearing_minor)
        if provider_type != "cryptopay":
            provider_harness.fake.inject_fault(Fault.DROP_RESPONSE, operation="refund")
            await provider_harness.create_refund(payment)
    return secrets


async def inject_webhook_secrets(harness, stripe):
    await harness.post("/providers/stripe/check")
    await harness.post("/customers/ann/consents", {"provider": "stripe", "terms": "Terms"})
    payment = await harness.create_checkout(await harness.create_order(), save_method=True)
    deliveries = stripe.pay_checkout(payment["checkout_url"])
    contact_fields = {"receipt_email": EMAIL, "customer_details": {"name": CANARY}}
    await harness.post_webhooks(
        *(
            modify_stripe_delivery(source_delivery, **contact_fields)
            for source_delivery in [*deliveries, *stripe.create_direct_payment(5)]
        ),
        modify_stripe_delivery(deliveries[0], {"id": "evt_odd"}, amount_received=EMAIL),
        build_signed_delivery(stripe, f"not JSON {EMAIL}".encode()),
    )
    headers = {"Authorization": f"Basic {CANARY}", "Cookie": f"a={CANARY}", "From": EMAIL}
    delivery = modify_stripe_delivery(deliveries[0], {"id": "evt_headers"})
    for signature, status in ((delivery.headers, 200), ({"Stripe-Signature": CANARY}, 401)):
        url = f"{harness.url}/v1/webhooks/stripe?token={CANARY}"
        async with harness.http.post(
            url, data=delivery.body, headers=headers | signature
        ) as response:
            assert response.status == status
    await wait_until(lambda: harness.count_rows("saved_methods"))
    return [stripe.api_key, stripe.webhook_secret, *stripe.saved_methods]


async def inject_api_secrets(harness, receiver):
    receiver.status = 500
    await receiver.register_endpoint(harness, url=f"{receiver.url}?token={CANARY}", fulfills=True)
    rotation_response = await harness.post("/endpoints/shop/rotate-secret", {})
    await harness.put("/notice-channels/a", {"kind": "slack", "url": f"{receiver.url}/{CANARY}"})
    telegram_fields = {"bot_token": f"1:{CANARY}", "chat_id": "-1", "api_url": receiver.url}
    await harness.put("/notice-channels/b", {"kind": "telegram"} | telegram_fields)
    await put_plan(harness)
    code = await issue_access_code(harness)
    await redeem_code(harness, code)
    key = await harness.post("/keys", {"name": "desk", "scopes": ["read"]}, idempotency_key="desk")
    one_time_secrets = [receiver.secret, rotation_response["secret"], key["key"], code]
    return [secret.removeprefix("whsec_") for secret in one_time_secrets]


async def send_invalid_requests(harness, stripe):
    """Send invalid requests that contain `CANARY`, and return the error responses."""
    invalid_provider = stripe.config | {"credentials": {"api_key": [CANARY], "extra": CANARY}}
    invalid_receipt = {"provider": "stripe", "receipt": {"email": EMAIL}}
    error_responses = [
        await harness.get("/status", key=f"lh_test_{CANARY}", expected_status=401),
        await harness.put("/providers/other", invalid_provider, expected_status=422),
        await harness.put(
            "/endpoints/other", {"url": f"ftp://a:{CANARY}@127.0.0.1"}, expected_status=422
        ),
        await harness.post(
            f"/orders/{(await harness.create_order())['id']}/payments",
            invalid_receipt,
            expected_status=422,
        ),
        await redeem_code(harness, CANARY, expected_status=422),
        (
            await ConsoleClient(harness).send_request(
                "POST", "/console/sign-in", data={"key": CANARY}
            )
        ).text,
    ]
    reader, writer = await asyncio.open_connection(*harness.url.removeprefix("http://").split(":"))
    writer.write(f"GET / HTTP/1.1\r\nAuthorization: Bearer\0{CANARY}\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    return error_responses


async def collect_responses(harness, console_client):
    """Return the body of each API list, listed resource and console page, by path."""
    paths = [route.path for route in ROUTES.values() if route.method == "GET"]
    paths = [path.replace("{customer_id}", "ann") for path in paths]
    headers, responses = {"Authorization": f"Bearer {harness.api_key}"}, {}

    async def fetch_resource(path):
        async with harness.http.get(f"{harness.url}/v1/admin{path}", headers=headers) as response:
            responses[path] = await response.text()
            return await response.json() if response.content_type == "application/json" else {}

    for path in (route_path for route_path in paths if "{" not in route_path):
        items = (await fetch_resource(path)).get("data", [])
        if any(re.fullmatch(path + r"/\{\w+\}", route_path) for route_path in paths):
            for item in items:
                await fetch_resource(f"{path}/{item.get('id') or item.get('name') or item['code']}")
    pages = {
        link for link in (await console_client.open_page("")).links if link.startswith("/console/")
    }
    for page in pages:
        responses[page] = (await console_client.send_request("GET", page)).text
    return responses


async def test_no_canary_leaks_into_logs_metrics_traces_responses_redis_or_dump(
    harness, stripe, servers, tmp_path, monkeypatch
):
    monkeypatch.setenv("LEDGERHOOK_LOG_LEVEL", "debug")
    async with AsyncExitStack() as stack:
        redis_client = stack.enter_context(redis.Redis.from_url(servers.redis_url))
        monitor = stack.enter_context(redis_client.monitor())
        receiver = await stack.enter_async_context(run_receiver())
        collector = await stack.enter_async_context(run_receiver())
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "none")
        server, worker = (
            stack.enter_context(CliProcess(harness, tmp_path, *command, "--metrics-port", "0"))
            for command in (("serve", "--port", "0"), ("worker",))
        )
        startup_lines = [
            await server.wait_for_log_event("serving"),
            await worker.wait_for_log_event("working"),
        ]
        subprocess_harness = AppHarness(harness.services, startup_lines[0]["url"], harness.http)
        subprocess_harness.api_key = harness.api_key
        console_client = await ConsoleClient(subprocess_harness).sign_in(harness.api_key)
        secrets = [
            CANARY,
            ENCRYPTION_KEY,
            harness.api_key,
            *filter(None, console_client.cookies.values()),
        ]
        secrets += await inject_api_secrets(subprocess_harness, receiver)
        secrets += await inject_webhook_secrets(subprocess_harness, stripe)
        secrets += await inject_provider_secrets(subprocess_harness, stack)
        outputs = {"errors": json.dumps(await send_invalid_requests(subprocess_harness, stripe))}
        await wait_until(lambda: harness.count_rows("delivery_attempts"))

        outputs |= await collect_responses(subprocess_harness, console_client)
        outputs["metrics"] = str(
            [(await scrape_metrics(harness, line["metrics_url"])).text for line in startup_lines]
        )
        await asyncio.gather(*(asyncio.to_thread(process.stop) for process in (server, worker)))
        outputs["logs"] = json.dumps([server.read_log(), worker.read_log()])
        outputs["traces"] = b"".join(body for _, _, body in collector.requests).decode("latin-1")
        redis_client.echo("the end")
        outputs["redis"] = ""
        while "the end" not in outputs["redis"]:
            outputs["redis"] += monitor.next_command()["command"]
    outputs["dump"] = await run_postgres_tool("pg_dump", harness.db.settings)

    # Check that each output was captured, and that the dump exposes unencrypted values.
    for output_name, expected_text in {
        "logs": "payment_classified",
        "metrics": "ledgerhook_call_seconds_count",
        "traces": "process deliveries",
        "redis": "webhooks",
        "dump": "evt_headers",
        "/webhooks": "evt_headers",
        "/console/webhooks": "evt_headers",
    }.items():
        assert expected_text in outputs[output_name]
    leaks = [
        (output_name, text[max(0, offset - 80) : offset + 80])
        for output_name, text in outputs.items()
        for secret in secrets
        for encoded_secret in list_encodings(secret)
        if (offset := text.lower().find(encoded_secret.lower())) >= 0
    ]
    assert leaks == []
