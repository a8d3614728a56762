"""An authentic webhook whose amount is readable settles, whatever its other values are."""

import hmac
import time
from base64 import b64decode, b64encode
from copy import replace
from unittest.mock import Mock

import pytest

from ledgerhook.processor.providers import decoding
from ledgerhook.processor.providers.adapter import decode_payload
from ledgerhook.processor.providers.adapters.stripe_objects import PaymentIntent
from ledgerhook.processor.providers.adapters.tbank import TBank
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.updates import InvalidPayloadError
from tests.providers.provider_harness import FAKE_PROVIDERS, modify_delivery

pytestmark = pytest.mark.asyncio(loop_scope="module")

UNREADABLE_VALUES = {
    "lone_surrogate": rb'"a\ud83d"',
    "invalid_utf8": b'"a\xff"',
    "escaped_nul": rb'"a\u0000"',
    "raw_nul": b'"a\x00"',
    "nan": b"NaN",
    "infinity": b"-Infinity",
    "huge_float": b"1e999",
    "huge_integer": b"9" * 5000,
}


def sign_raw_body(fake, delivery, body):
    """Return `delivery` with `body`. The providers' packages sign only valid UTF-8."""
    timestamp = str(int(time.time()))
    if fake.provider_type == "stripe":
        digest = hmac.digest(
            fake.webhook_secret.encode(), f"{timestamp}.".encode() + body, "sha256"
        )
        headers = {"Stripe-Signature": f"t={timestamp},v1={digest.hex()}"}
    elif fake.provider_type == "standard":
        key = b64decode(fake.credentials["webhook_secrets"][0].removeprefix("whsec_"))
        event_id = delivery.headers["webhook-id"]
        digest = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "webhook-id": event_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{b64encode(digest).decode()}",
        }
    else:
        headers = delivery.signer(body)
    return replace(delivery, body=body, signer=lambda _body: headers)


@pytest.mark.parametrize("provider_type", FAKE_PROVIDERS)
async def test_unreadable_values_in_every_object_do_not_prevent_settlement(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type)
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    delivery = fake.pay_checkout(payment["checkout_url"])[0]
    field = b'"note": [%s], ' % b",".join(UNREADABLE_VALUES.values())
    body = delivery.body.replace(b'{"', b"{" + field + b'"')
    await provider_harness.deliver_webhooks(sign_raw_body(fake, delivery, body))
    assert await provider_harness.get_clearing_minor() == 1000


@pytest.mark.parametrize("provider_type", FAKE_PROVIDERS)
async def test_large_unauthenticated_body_is_rejected_without_sanitizing(
    provider_harness_factory, provider_type, monkeypatch
):
    provider_harness = await provider_harness_factory(provider_type)
    monkeypatch.setattr(decoding, "_sanitize_json", sanitize := Mock(wraps=decoding._sanitize_json))
    url = f"{provider_harness.app.url}/v1/webhooks/{provider_harness.name}"
    body = b'{"note": [NaN' + b",1" * 500_000 + b"]}"
    async with provider_harness.app.http.post(url, data=body) as response:
        assert (response.status, sanitize.call_count) == (401, 0)


async def test_tbank_computes_no_token_over_thousands_of_fields(
    provider_harness_factory, monkeypatch
):
    provider_harness = await provider_harness_factory("tbank")
    monkeypatch.setattr(TBank, "compute_token", compute_token := Mock(return_value="token"))
    url = f"{provider_harness.app.url}/v1/webhooks/{provider_harness.name}"
    async with provider_harness.app.http.post(url, json=dict.fromkeys(range(2000), 1)) as response:
        assert (response.status, compute_token.call_count) == (401, 0)


@pytest.mark.parametrize("provider_type", ["stripe", "yookassa"])
async def test_lone_surrogate_in_a_fetched_payment_does_not_prevent_settlement(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type)
    fake, payment = provider_harness.fake, await provider_harness.create_checkout()
    request = fake.payments[fake.pay_checkout(payment["checkout_url"]).id].request
    request["payment_intent_data[metadata][note]"] = "\ud83d"
    request.setdefault("metadata", {})["note"] = "\ud83d"
    await provider_harness.app.post(f"/payments/{payment['id']}/reconcile")
    assert await provider_harness.get_clearing_minor() == 1000


async def test_foreign_client_reference_and_invalid_time_do_not_prevent_settlement(
    provider_harness_factory,
):
    def corrupt_event(event):
        event["created"] = 10**30
        event["data"]["object"] |= {"metadata": {}, "client_reference_id": "cart\n1"}

    provider_harness = await provider_harness_factory("stripe")
    payment = await provider_harness.create_checkout()
    *_, session_delivery = provider_harness.fake.pay_checkout(payment["checkout_url"])
    await provider_harness.deliver_webhooks(modify_delivery(session_delivery, corrupt_event))
    assert await provider_harness.get_clearing_minor() == 1000


@pytest.mark.parametrize("field", ["id", "amount_received"])
@pytest.mark.parametrize("value", UNREADABLE_VALUES.values(), ids=UNREADABLE_VALUES)
async def test_unreadable_id_or_amount_is_never_posted(field, value):
    fields = {"id": b'"pi_1"', "currency": b'"eur"', "amount": b"1000", field: value}
    body = b"{%s}" % b",".join(b'"%s":%s' % (name.encode(), fields[name]) for name in fields)
    with pytest.raises(InvalidPayloadError):
        decode_payload(body, PaymentIntent).build_updates("payment_intent.succeeded", None)


@pytest.mark.parametrize("value", [0, -1, 10**30, True, [], "soon", "0001-01-01T00:00:00+23:59"])
async def test_invalid_time_is_treated_as_absent(value):
    assert parse_provider_time(value) is None
