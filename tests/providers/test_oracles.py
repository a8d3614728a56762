"""Signatures and payloads, checked offline against providers' SDKs and documented examples."""

import json
from datetime import UTC, datetime

import pytest
from Adyen.util import is_valid_hmac_notification
from aiocryptopay import AioCryptoPay
from aiocryptopay.models.update import Update
from yookassa.domain.notification import WebhookNotificationFactory

from ledgerhook.processor.providers.adapter import InvalidSignatureError
from ledgerhook.processor.providers.registry import ADAPTER_CLASSES
from tests.fakes import tbank
from tests.fakes.adyen import FakeAdyen
from tests.fakes.cryptopay import FakeCryptoPay
from tests.fakes.yookassa import FakeYooKassa

# From https://developer.tbank.ru/eacq/intro/developer/notification
TBANK_PASSWORD = "11111111111"
TBANK_EXAMPLE = {
    "TerminalKey": "1234567890DEMO",
    "OrderId": "000000",
    "Success": True,
    "Status": "AUTHORIZED",
    "PaymentId": "0000000",
    "ErrorCode": "0",
    "Amount": 1111,
    "CardId": "000000",
    "Pan": "200000******0000",
    "ExpDate": "1111",
    "RebillId": "000000",
    "Token": "1c0964277d0213349243065a0d5b838b8e90d2d25f740d0f2767836e710e80c8",
}


def accept_webhook(provider_type, credentials, body, headers=None):
    adapter_class = ADAPTER_CLASSES[provider_type]
    configuration = adapter_class.credentials_model(**credentials), adapter_class.settings_model()
    return adapter_class(provider_type, "test", *configuration, None).accept_webhook(
        headers or {}, body, datetime.now(UTC)
    )


def test_tbank_accepts_the_documented_example_and_nothing_else():
    credentials = {"terminal_key": TBANK_EXAMPLE["TerminalKey"], "password": TBANK_PASSWORD}
    assert tbank.compute_token(TBANK_EXAMPLE, TBANK_PASSWORD) == TBANK_EXAMPLE["Token"]
    assert accept_webhook("tbank", credentials, json.dumps(TBANK_EXAMPLE).encode()).events
    for name in TBANK_EXAMPLE:
        with pytest.raises(InvalidSignatureError):
            accept_webhook("tbank", credentials, json.dumps(TBANK_EXAMPLE | {name: "1"}).encode())


async def test_crypto_pay_accepts_what_its_sdk_accepts():
    async with FakeCryptoPay() as fake:
        [payment_webhook] = fake.pay_checkout(fake.add_checkout("501", 1250, "USD", {}).id)
        sdk = AioCryptoPay(fake.credentials["token"], network=fake.url)
    assert sdk.check_signature(
        payment_webhook.body.decode(), payment_webhook.headers["Crypto-Pay-Api-Signature"]
    )
    [event] = accept_webhook(
        "cryptopay", fake.credentials, payment_webhook.body, payment_webhook.headers
    ).events
    invoice = Update(**json.loads(payment_webhook.body)).payload
    assert event.event_id == f"invoice_paid:{invoice.invoice_id}:0.00"


async def test_adyen_accepts_what_its_sdk_signs_under_any_of_its_keys():
    fake = FakeAdyen()
    payment = fake.add_payment(1250, "EUR", {"reference": "заказ:1\\2"})
    [payment_webhook] = fake.set_payment_status(payment, "succeeded")
    assert is_valid_hmac_notification(json.loads(payment_webhook.body), fake.hmac_key)
    old_key = "ab" * 32
    assert accept_webhook(
        "adyen", fake.credentials | {"hmac_keys": [old_key, fake.hmac_key]}, payment_webhook.body
    ).events
    with pytest.raises(InvalidSignatureError):
        accept_webhook("adyen", fake.credentials | {"hmac_keys": [old_key]}, payment_webhook.body)


async def test_yookassa_poll_trigger_matches_payment_id_parsed_by_sdk():
    fake = FakeYooKassa()
    payment_webhooks = fake.create_direct_payment(1999)
    [refund_webhook] = fake.create_dashboard_refund(payment_webhooks.id, 820)
    payment, refund = (
        WebhookNotificationFactory().create(json.loads(delivery.body)).object
        for delivery in (*payment_webhooks, refund_webhook)
    )
    assert (str(payment.amount.value), str(refund.amount.value)) == ("19.99", "8.20")
    assert (
        accept_webhook("yookassa", fake.credentials, payment_webhooks[0].body).poll_trigger
        == payment.id
    )
    assert (
        accept_webhook("yookassa", fake.credentials, refund_webhook.body).poll_trigger
        == refund.payment_id
    )
