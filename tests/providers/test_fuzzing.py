"""Fuzzes every provider type with mutated deliveries. `FUZZ_ROUNDS=50000` makes a longer run."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from random import Random

import pytest
from Adyen.util import generate_notification_sig
from msgspec.structs import replace
from multidict import CIMultiDict

from ledgerhook.processor.providers.adapter import InvalidSignatureError
from ledgerhook.processor.providers.registry import ADAPTER_CLASSES, get_adapter
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    PaymentUpdate,
    UnconfirmedUpdate,
)
from tests.fakes.tbank import compute_token
from tests.providers.fuzzing import mutate_body, mutate_headers
from tests.providers.provider_harness import FAKE_PROVIDERS, ProviderHarness

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 400))
BODY_SIGNING_PROVIDER_TYPES = {"stripe", "standard", "cryptopay"}


@dataclass
class RawDelivery:
    body: bytes
    headers: dict


def test_every_provider_type_with_its_own_parser_is_fuzzed():
    assert ADAPTER_CLASSES.keys() - FAKE_PROVIDERS.keys() == {"manual", "sandbox"}
    assert ADAPTER_CLASSES["sandbox"].accept_webhook is ADAPTER_CLASSES["standard"].accept_webhook
    assert ADAPTER_CLASSES["sandbox"].parse_event is ADAPTER_CLASSES["standard"].parse_event


async def generate_authentic_deliveries(provider_harness):
    fake = provider_harness.fake
    url = (await provider_harness.create_checkout())["checkout_url"]
    if fake.provider_type == "telegram_stars":
        fake.emit_pre_checkout_query(url)
    payment_webhooks = fake.pay_checkout(url)
    if provider_harness.capabilities["refund"]:
        fake.create_dashboard_refund(payment_webhooks.id)
    if hasattr(fake, "emit_dispute_webhooks"):
        fake.lose_dispute(fake.open_dispute(payment_webhooks.id).id)
    return fake.take_deliveries()


def sign_delivery(fake, original_delivery, body):
    """Sign `body` as the provider would, if it is well-formed enough to be signed."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(body)
        if fake.provider_type == "tbank":
            document["Token"] = compute_token(document, fake.credentials["password"])
            body = json.dumps(document).encode()
        if fake.provider_type == "adyen":
            item = document["notificationItems"][0]["NotificationRequestItem"]
            signature = generate_notification_sig(item, fake.hmac_key).decode()
            item["additionalData"] = {"hmacSignature": signature}
            body = json.dumps(document).encode()
    with suppress(UnicodeDecodeError):  # the official packages sign only text
        return RawDelivery(body, original_delivery.signer(body))
    return RawDelivery(body, original_delivery.headers)


def parse_updates(adapter, delivery, now):
    """Return the updates in `delivery`, or None if its signature is rejected.

    Any exception other than the adapter's three documented ones fails the test.
    """
    try:
        accepted_webhook = adapter.accept_webhook(CIMultiDict(delivery.headers), delivery.body, now)
    except InvalidSignatureError:
        return None
    updates = []
    for event in accepted_webhook.events:
        with suppress(IgnoredEventError, InvalidPayloadError):
            updates += adapter.parse_event(event.body)
    if adapter.provider_type == "adyen":  # `eventDate` is not signed
        return [
            replace(update, occurred_at=None) if hasattr(update, "occurred_at") else update
            for update in updates
        ]
    return updates


def forge_delivery(random, fake, original_delivery):
    """Return a mutation of `original_delivery` that can be built without the secret."""
    body, headers = mutate_body(random, original_delivery.body), original_delivery.headers
    if fake.provider_type == "telegram_stars":  # its header is the secret itself
        name = "X-Telegram-Bot-Api-Secret-Token"
        mutated_headers = mutate_headers(random, {name: headers[name]})
        return RawDelivery(
            body, {} if mutated_headers.get(name, "").strip() == headers[name] else mutated_headers
        )
    return RawDelivery(body, mutate_headers(random, headers) if random.random() < 0.5 else headers)


def concatenate_values(delivery):
    fields = sorted(json.loads(delivery.body).items())
    return "".join(str(value).lower() for _, value in fields if isinstance(value, str | int))


@pytest.mark.parametrize("provider_type", FAKE_PROVIDERS)
async def test_mutated_webhooks_cause_no_crash_and_forgeries_yield_no_new_update(
    harness, provider_type
):
    random = Random(provider_type)
    async with FAKE_PROVIDERS[provider_type]() as fake:
        provider_harness = await ProviderHarness(harness, fake).configure_provider()
        deliveries = await generate_authentic_deliveries(provider_harness)
        adapter = await harness.db.read_snapshot(
            lambda uow: get_adapter(uow, provider_harness.name)
        )
        authentic_updates = [
            update
            for delivery in deliveries
            for update in parse_updates(adapter, delivery, harness.db.clock())
        ]
        sample, parsed_count = [], 0
        for round_index in range(ROUND_COUNT):
            original_delivery, now = random.choice(deliveries), harness.db.clock()
            forged_delivery = forge_delivery(random, fake, original_delivery)
            updates = parse_updates(adapter, forged_delivery, now)
            if provider_type == "telegram_stars" or (
                provider_type in BODY_SIGNING_PROVIDER_TYPES
                and forged_delivery.body != original_delivery.body
            ):
                assert updates is None, forged_delivery
            if new_updates := [
                update for update in updates or () if update not in authentic_updates
            ]:
                # T-Bank signs the concatenated values, without the field names.
                assert provider_type == "tbank" and concatenate_values(
                    forged_delivery
                ) == concatenate_values(original_delivery), forged_delivery
                assert {type(update) for update in new_updates} <= {
                    PaymentUpdate,
                    UnconfirmedUpdate,
                }, forged_delivery

            signed_delivery = sign_delivery(
                fake, original_delivery, mutate_body(random, original_delivery.body)
            )
            parsed_count += bool(parse_updates(adapter, signed_delivery, now))
            if round_index % 20 == 0:
                sample += [forged_delivery, signed_delivery]
        assert parsed_count or not authentic_updates, (
            "no mutated delivery passed signature verification"
        )

        for batch in batched(sample, 100, strict=False):
            statuses = await asyncio.gather(
                *(post_delivery(provider_harness, delivery) for delivery in batch)
            )
            assert set(statuses) <= {200, 401}
        await harness.drain_queues("webhooks")
    retry_reasons_sql = "SELECT reason FROM jobs WHERE queue = 'webhooks' AND due_at IS NOT NULL"
    assert {reason for (reason,) in await harness.execute_sql(retry_reasons_sql)} <= {None}


async def post_delivery(provider_harness, delivery):
    url = f"{provider_harness.app.url}/v1/webhooks/{provider_harness.name}"
    async with provider_harness.app.http.post(
        url, data=delivery.body, headers=delivery.headers
    ) as response:
        return response.status
