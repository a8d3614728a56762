"""A PUT keeps each field that it omits, and resets each field that is null."""

import pytest

from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.routing import ROUTES
from ledgerhook.processor.providers.registry import get_adapter
from tests.commerce.support import create_subscription, put_plan

PUT_ROUTES = [route for route in ROUTES.values() if route.method == "PUT"]
TIMESTAMP_FIELDS = {"created_at", "updated_at", "expires_at"}


def build_examples(url, entitlement_id):
    """Return, by route name: the path, the fields sent in every request, and non-default values."""
    item = {
        "name": "Name",
        "prices": {"EUR": 5},
        "period_days": 7,
        "limits": {"seats": 2, "traffic": None},
        "on_sale": False,
    }
    choice = {"operation": "goods", "currency": "EUR", "subtotal_minor": 5}
    return {
        "put_plan": ("/plans/pro", {}, item | {"trial_days": 3, "max_per_customer": 2}),
        "put_addon": ("/addons/seats", {}, item | {"proration": "days", "plans": ["basic"]}),
        "put_promotion": (
            "/promotions/SPRING",
            {"percent_bps": 100},
            {
                "currency": "EUR",
                "max_redemptions": 0,
                "max_per_customer": 1,
                "starts_at": "2030-01-01",
                "ends_at": "2031-01-01",
                "scope": "plans",
                "plans": ["basic"],
                "active": False,
            },
        ),
        "put_referral_program": (
            "/referral-program",
            {},
            {"referrer_reward": {"EUR": 5}, "invitee_reward": {"EUR": 2}, "expires_in_days": 9},
        ),
        "put_topup_limits": (
            "/topup-limits/EUR",
            {},
            {"minimum_minor": 1, "maximum_minor": 2, "daily_minor": 3},
        ),
        "put_endpoint": (
            "/endpoints/shop",
            {},
            {"url": url, "event_types": [], "fulfills": True, "enabled": False},
        ),
        "put_notice_channel": (
            "/notice-channels/team",
            {"url": url},
            {"kind": "slack", "notices": ["case"]},
        ),
        "put_provider": (
            "/providers/bank",
            {},
            {"kind": "manual", "api_url": url, "settings": {"payment_window_days": 3}},
        ),
        "put_cart": ("/customers/bob/cart", choice, {"auto_purchase": False}),
        "put_checkout_session": ("/customers/bob/checkout-session", choice, {"channel": "chat"}),
        "put_renewal": (
            f"/entitlements/{entitlement_id}/renewal",
            {"terms": "Terms"},
            {"currency": "EUR", "provider": "stripe"},
        ),
    }


def test_every_put_route_with_an_optional_stored_field_takes_a_patch():
    optional_fields = {
        (route.name, name)
        for route in PUT_ROUTES
        if not issubclass(route.body_model, Patch)
        for name, field in route.body_model.model_fields.items()
        if not field.is_required()
    }
    assert {name for _, name in optional_fields} <= {"reason"}, optional_fields  # audit log only


async def test_every_put_route_keeps_omitted_fields_and_resets_null_fields(
    harness, stripe, receiver
):
    await put_plan(harness)
    order = await create_subscription(harness)
    await harness.post("/providers/stripe/check")
    await harness.post("/customers/ann/consents", {"provider": "stripe", "terms": "Terms"})
    examples = build_examples(receiver.url, order["entitlement_id"])

    async def put_resource(path, body):
        response = await harness.put(path, body)
        ignored_fields = TIMESTAMP_FIELDS | {"secret", "version", "capabilities"}
        return {name: value for name, value in response.items() if name not in ignored_fields}

    for route in (route for route in PUT_ROUTES if issubclass(route.body_model, Patch)):
        path, constant_fields, values = examples[route.name]
        model_fields = route.body_model.complete_model.model_fields
        required_values = {
            name: values[name] for name in values if model_fields[name].is_required()
        }
        defaults = await put_resource(path, constant_fields | required_values)
        expected = await put_resource(path, constant_fields | values)
        assert await put_resource(path, constant_fields) == expected, route.name
        for name in values.keys() - required_values.keys():
            assert expected[name] != defaults[name], (route.name, name)
            expected[name] = defaults[name]
            assert await put_resource(path, constant_fields | {name: None}) == expected, route.name


async def test_rotating_one_secret_keeps_other_credentials_settings_and_api_url(harness, stripe):
    settings = {"book_fees": True, "return_url": stripe.url}
    await harness.put("/providers/stripe", {"settings": settings})
    provider = await harness.put(
        "/providers/stripe", {"kind": "stripe", "credentials": {"webhook_secrets": ["whsec_new"]}}
    )
    assert (provider["settings"], provider["api_url"]) == (settings, stripe.config["api_url"])
    adapter = await harness.db.read_snapshot(lambda uow: get_adapter(uow, "stripe"))
    assert adapter.credentials.model_dump() == {
        "api_key": stripe.config["credentials"]["api_key"],
        "webhook_secrets": ["whsec_new"],
    }
    provider = await harness.put("/providers/stripe", {"settings": {"return_url": None}})
    assert provider["settings"] == {"book_fees": True, "return_url": None}


@pytest.mark.parametrize("path", ["/providers/stripe", "/notice-channels/team"])
async def test_stored_secret_is_not_reused_with_a_new_api_url(harness, stripe, receiver, path):
    channel = {"kind": "telegram", "bot_token": "1:a", "chat_id": "1", "api_url": stripe.url}
    await harness.put("/notice-channels/team", channel)
    error = await harness.put(path, {"api_url": receiver.url}, expected_status=422)
    assert error["errors"][0]["field"] in ("credentials", "bot_token")


async def test_telegram_channel_keeps_its_token_and_api_url(harness, receiver):
    channel = {"kind": "telegram", "bot_token": "1:a", "chat_id": "1", "api_url": receiver.url}
    await harness.put("/notice-channels/team", channel)
    await harness.put("/notice-channels/team", {"chat_id": "2"})
    ((url, chat_id),) = await harness.execute_sql("SELECT url, chat_id FROM notice_channels")
    assert (harness.db.cipher.decrypt_value(url, "team").decode(), chat_id) == (
        f"{receiver.url.rstrip('/')}/bot1:a/sendMessage",
        "2",
    )


async def test_merged_values_are_validated_together(harness):
    error = await harness.put("/plans/new", {"period_days": 7}, expected_status=422)
    assert error["errors"][0]["field"] == "prices"
    await harness.put("/topup-limits/EUR", {"maximum_minor": 5})
    await harness.put("/topup-limits/EUR", {"minimum_minor": 6}, expected_status=422)
    await harness.put("/promotions/A", {"percent_bps": 100})
    promotion = await harness.put("/promotions/A", {"amount_minor": 5, "currency": "EUR"})
    assert (promotion["percent_bps"], promotion["amount_minor"]) == (None, 5)
