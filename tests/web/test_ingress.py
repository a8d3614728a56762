"""Only an authentic delivery is stored, exactly once, and it is acknowledged after the commit."""

import asyncio
import gzip
import time
from types import SimpleNamespace

import pytest
import stripe as stripe_package

from tests.harness import open_harness
from tests.support import (
    PAID_ORDER_BALANCES,
    build_signed_delivery,
    create_stripe_payment,
    list_webhook_statuses,
    modify_stripe_delivery,
    open_connection,
    wait_for_blocked_query,
)

WEBHOOK_TABLE = "provider_webhook_events"
MEBIBYTE = 1024 * 1024


def build_raw_delivery(body, headers):
    return SimpleNamespace(body=body, headers=headers)


async def test_unauthenticated_delivery_is_rejected_and_not_stored(harness, stripe):
    valid_delivery = stripe.create_direct_payment(1000)[0]

    def sign_delivery(secret, age_seconds=0):
        header = stripe_package.WebhookSignature.generate_signature_header(
            valid_delivery.body.decode(), secret, int(time.time()) - age_seconds
        )
        return build_raw_delivery(valid_delivery.body, {"Stripe-Signature": header})

    await harness.post_webhooks(
        build_raw_delivery(valid_delivery.body, {}),
        build_raw_delivery(valid_delivery.body.replace(b"1000", b"9000"), valid_delivery.headers),
        build_raw_delivery(
            gzip.compress(valid_delivery.body),
            valid_delivery.headers | {"Content-Encoding": "gzip"},
        ),
        sign_delivery("whsec_of_somebody_else"),
        sign_delivery(stripe.webhook_secret, age_seconds=600),
        sign_delivery(stripe.webhook_secret, age_seconds=-600),
        expected_status=401,
    )
    await harness.post_webhooks(valid_delivery, provider="nobody", expected_status=404)
    assert await harness.count_rows(WEBHOOK_TABLE) == 0
    await harness.post_webhooks(sign_delivery(stripe.webhook_secret, age_seconds=60))


async def test_body_over_one_mebibyte_is_rejected_with_or_without_content_length(harness, stripe):
    oversized_delivery = build_signed_delivery(stripe, b" " * (MEBIBYTE + 1))

    async def stream_body():
        yield oversized_delivery.body

    await harness.post_webhooks(
        oversized_delivery,
        build_raw_delivery(stream_body(), oversized_delivery.headers),
        expected_status=413,
    )
    assert await harness.count_rows(WEBHOOK_TABLE) == 0
    await harness.post_webhooks(build_signed_delivery(stripe, b" " * MEBIBYTE))


async def test_event_sent_concurrently_to_two_servers_is_stored_once(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    async with open_harness(harness.services.settings) as second_harness:
        await asyncio.gather(
            *(server.post_webhooks(deliveries[0]) for server in [harness, second_harness] * 10)
        )
    await harness.drain_queues()

    assert await harness.count_rows(WEBHOOK_TABLE) == 1
    assert await harness.get_balances() == PAID_ORDER_BALANCES


async def test_webhook_response_is_sent_after_commit(harness, stripe):
    async with open_connection(harness) as conn:
        await conn.execute(f"BEGIN; LOCK {WEBHOOK_TABLE}")
        request_task = asyncio.create_task(
            harness.post_webhooks(stripe.create_direct_payment(1000)[0])
        )
        await wait_for_blocked_query(harness)
        assert not request_task.done()
    await request_task
    assert await harness.count_rows(WEBHOOK_TABLE) == 1


async def test_database_outage_returns_503_and_retry_settles(harness, stripe, databases):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    name = (await harness.execute_sql("SELECT current_database()"))[0][0]
    await databases.execute_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await databases.execute_sql(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    await harness.post_webhooks(deliveries[0], expected_status=503)
    assert (await harness.get("/status", expected_status=503))["code"] == "database_unavailable"
    for path, status in (("/healthz", 200), ("/readyz", 503)):
        async with harness.http.get(harness.url + path) as response:
            assert response.status == status

    await databases.execute_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert await harness.count_rows(WEBHOOK_TABLE) == 0
    await harness.deliver_webhooks(deliveries[0])
    assert await harness.get_balances() == PAID_ORDER_BALANCES


async def test_an_unknown_type_is_stored_and_ignored(harness, stripe):
    await harness.deliver_webhooks(stripe.emit_event("coupon.created", {"id": "co_1"}))
    assert await list_webhook_statuses(harness) == [("ignored", "unknown_type")]


async def test_test_mode_event_posts_nothing_in_live_mode(harness_factory, stripe):
    live_harness = await harness_factory("live")
    stripe.api_key = stripe.credentials["api_key"] = "sk_live_1234567890"
    settings = {"return_url": "https://shop.example/return"}
    await live_harness.put("/providers/stripe", stripe.config | {"settings": settings})
    _, _, deliveries = await create_stripe_payment(live_harness, stripe)

    await live_harness.deliver_webhooks(deliveries[0])
    assert (await list_webhook_statuses(live_harness), await live_harness.get_balances()) == (
        [("ignored", "other_mode")],
        {},
    )
    await live_harness.deliver_webhooks(modify_stripe_delivery(deliveries[1], {"livemode": True}))
    assert await live_harness.get_balances() == PAID_ORDER_BALANCES


async def test_connected_account_event_posts_nothing(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(modify_stripe_delivery(deliveries[0], {"account": "acct_1"}))
    assert (await list_webhook_statuses(harness), await harness.get_balances()) == (
        [("ignored", "other_account")],
        {},
    )


@pytest.mark.parametrize("provider_type", ["stripe", "standard"])
async def test_empty_or_malformed_secret_is_rejected_at_configuration(
    harness, stripe, provider_type
):
    other_credentials = {"api_key": stripe.api_key} if provider_type == "stripe" else {}
    for secrets in ([], [""], ["  "], ["whsec_"], ["not a secret"], None):
        credentials = other_credentials | {"webhook_secrets": secrets}
        config = {"kind": provider_type, "credentials": credentials, "api_url": stripe.url}
        problem = await harness.put("/providers/new", config, expected_status=422)
        assert problem["errors"][0]["field"].startswith("credentials.webhook_secrets")
        assert "not a secret" not in str(problem)
    await harness.post_webhooks(
        stripe.create_direct_payment(1000)[0], provider="new", expected_status=404
    )


async def test_both_secrets_work_during_a_rotation(harness, stripe):
    await harness.post_webhooks(stripe.create_direct_payment(1000)[0])
    old_secret, new_secret = stripe.webhook_secret, "whsec_thenewsecret0123456789"
    stripe.credentials["webhook_secrets"] = [new_secret, old_secret]
    await harness.put("/providers/stripe", stripe.config)
    for stripe.webhook_secret in (new_secret, old_secret):
        await harness.post_webhooks(stripe.create_direct_payment(1000)[0])
    assert await harness.count_rows(WEBHOOK_TABLE) == 3


async def test_secrets_and_contact_data_are_never_stored_or_returned_in_plaintext(harness, stripe):
    _, payment, deliveries = await create_stripe_payment(harness, stripe)
    delivery = modify_stripe_delivery(deliveries[0], receipt_email="ann@example.com")
    headers = delivery.headers | {"Authorization": "Basic aGVhZGVy", "User-Agent": "Stripe/1.0"}
    await harness.deliver_webhooks(build_raw_delivery(delivery.body, headers))

    outputs = [str(await harness.get(path)) for path in ("/providers", "/webhooks", "/audit")]
    for (table,) in await harness.execute_sql(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    ):
        outputs += [str(tuple(row)) for row in await harness.execute_sql(f"SELECT * FROM {table}")]
    combined_output = "\n".join(outputs)
    assert "Stripe/1.0" in combined_output
    secrets = (stripe.api_key, stripe.webhook_secret, harness.api_key, payment["checkout_url"])
    for secret in (*secrets, "ann@example.com", "aGVhZGVy", headers["Stripe-Signature"]):
        assert secret not in combined_output
