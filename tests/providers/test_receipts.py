import pytest

from tests.commerce.support import advance_clock_and_renew, buy_plan, enable_renewal

pytestmark = pytest.mark.asyncio(loop_scope="module")

EMAIL = "buyer@example.com"
RECEIPTS = {
    "yookassa": {
        "customer": {"email": EMAIL},
        "items": [
            {"description": "Tea", "quantity": 3, "amount": {"value": "1.11", "currency": "RUB"}},
            {"description": "Pot", "quantity": "1.0", "amount": {"value": 6.67, "currency": "RUB"}},
        ],
    },
    "tbank": {
        "Email": EMAIL,
        "Items": [
            {"Name": "Tea", "Price": 111, "Quantity": 3, "Amount": 333},
            {"Name": "Pot", "Price": 667, "Quantity": 1, "Amount": 667},
        ],
    },
}


@pytest.mark.parametrize("provider_type", RECEIPTS)
async def test_receipt_is_forwarded_stored_encrypted_and_prorated_for_refunds(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type, requires_receipt=True)
    payment = await provider_harness.create_paid_payment(receipt=RECEIPTS[provider_type])
    assert (
        RECEIPTS[provider_type]
        in provider_harness.fake.payments[payment["provider_reference"]].request.values()
    )
    for amount_minor in 1, 500:
        await provider_harness.create_refund(payment, amount_minor)
        await provider_harness.drain_queues()
    assert provider_harness.fake.get_balance_minor() == 499
    assert all(EMAIL in str(refund.request) for refund in provider_harness.fake.refunds.values())
    assert EMAIL not in str(await provider_harness.app.reload_resource(payment))
    assert EMAIL not in str(
        await provider_harness.app.execute_sql("SELECT receipt FROM payment_intents")
    )


async def test_an_off_session_charge_reuses_the_first_payments_receipt(provider_harness_factory):
    provider_harness = await provider_harness_factory("yookassa", requires_receipt=True)
    await provider_harness.app.post(f"/providers/{provider_harness.name}/check")
    await provider_harness.app.post(
        f"/customers/{provider_harness.name}/consents",
        {"provider": provider_harness.name, "terms": "v1"},
    )
    await provider_harness.create_paid_payment(receipt=RECEIPTS["yookassa"], save_method=True)
    renewal = await provider_harness.create_checkout(1500, off_session=True)
    await provider_harness.drain_queues()
    await provider_harness.create_refund(renewal, 700)
    await provider_harness.drain_queues()
    assert (
        provider_harness.fake.get_balance_minor()
        == await provider_harness.get_clearing_minor()
        == 1800
    )

    provider_harness.fake.decline_charges = True
    declined_payment = await provider_harness.create_checkout(off_session=True)
    await provider_harness.drain_queues()
    assert (await provider_harness.app.reload_resource(declined_payment))["status"] == "failed"


@pytest.mark.parametrize(
    ("provider_type", "receipt"),
    [("yookassa", RECEIPTS["tbank"]), ("tbank", {"Items": []}), ("stripe", RECEIPTS["tbank"])],
)
async def test_invalid_receipt_is_rejected_with_field_error(
    provider_harness_factory, provider_type, receipt
):
    provider_harness = await provider_harness_factory(provider_type)
    path, body = (
        f"/orders/{(await provider_harness.create_order())['id']}/payments",
        {"provider": provider_harness.name},
    )
    error = await provider_harness.app.post(path, body | {"receipt": receipt}, expected_status=422)
    assert error["errors"][0]["field"] == "receipt"
    assert not provider_harness.fake.call_counts


@pytest.mark.parametrize("has_own_receipt", [False, True])
async def test_renewal_receipt_names_the_plan_or_is_the_one_given_with_the_consent(
    provider_harness_factory, has_own_receipt
):
    provider_harness = await provider_harness_factory("yookassa", requires_receipt=True)
    app, name = provider_harness.app, provider_harness.name
    await app.post(f"/providers/{name}/check")
    await app.post(f"/customers/{name}/consents", {"provider": name, "terms": "v1"})
    await provider_harness.create_paid_payment(receipt=RECEIPTS["yookassa"], save_method=True)
    await app.put("/plans/pro", {"name": "Pro", "prices": {"RUB": 900}, "period_days": 30})
    await app.credit_wallet(1000, name, currency="RUB")
    order = await buy_plan(app, plan="pro", customer_id=name, currency="RUB")
    item = {"description": "Hosting", "quantity": 1, "amount": {"value": "9.00", "currency": "RUB"}}
    receipt = RECEIPTS["yookassa"] | {"items": [item]} if has_own_receipt else None
    await enable_renewal(app, order, currency="RUB", provider=name, receipt=receipt)
    await enable_renewal(app, order, currency="RUB")
    await advance_clock_and_renew(app, days=28)
    await app.post(f"/entitlements/{order['entitlement_id']}/renewal/stop")
    assert [*provider_harness.fake.payments.values()][-1].request["receipt"] == {
        "customer": {"email": EMAIL},
        "items": [
            {
                "description": "Hosting" if has_own_receipt else "Pro",
                "quantity": "1",
                "amount": {"value": "8.00", "currency": "RUB"},
            }
        ],
    }
