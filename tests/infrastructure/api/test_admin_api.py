"""API keys, scopes, the audit log, idempotency, maintenance mode and request validation."""

import asyncio

import pytest

from ledgerhook.processor.operations.installation.key_rotation import (
    require_known_keys,
    rotate_encryption_key,
)
from tests.harness import open_harness
from tests.support import PAID_ORDER_BALANCES, create_stripe_payment

ORDER_BODY = {"customer_id": "ann", "operation": "goods", "currency": "EUR", "subtotal_minor": 1000}
CREDIT_BODY = {"currency": "EUR", "amount_minor": 500, "reason": "goodwill"}
ADJUSTMENT_PATH = "/customers/ann/wallet-adjustments"


async def test_key_is_limited_to_its_scope(harness):
    calls = [
        ("GET", "/orders", None, {"read", "orders", "refunds", "operator", "admin"}),
        ("POST", "/orders", ORDER_BODY, {"orders", "operator", "admin"}),
        ("POST", ADJUSTMENT_PATH, CREDIT_BODY, {"operator", "admin"}),
        ("PUT", "/maintenance", {"enabled": False}, {"operator", "admin"}),
        ("PUT", "/providers/bank", {"kind": "manual"}, {"admin"}),
        ("POST", "/keys", {"name": "more", "scopes": ["admin"]}, {"admin"}),
    ]
    for scope in ("read", "orders", "refunds", "operator", "admin"):
        key = await harness.create_api_key(scope)
        for method, path, body, allowed_scopes in calls:
            await harness.call_api(
                method,
                path,
                body,
                key=key,
                expected_status=None if scope in allowed_scopes else 403,
            )


async def test_revoked_key_is_rejected_immediately_and_its_actions_are_audited(harness):
    key = (await harness.post("/keys", {"name": "Desk", "scopes": ["operator"]}))["key"]
    adjustment = await harness.post(ADJUSTMENT_PATH, CREDIT_BODY, key=key)
    await harness.post(
        ADJUSTMENT_PATH, CREDIT_BODY | {"amount_minor": -501}, key=key, expected_status=409
    )
    await harness.post("/keys/desk/revoke")

    assert (await harness.get("/orders", key=key, expected_status=401))["code"] == "invalid_api_key"
    assert key not in str(await harness.get("/keys"))
    (record,) = await harness.list_resources("/audit?key_name=desk")
    audit_fields = (record["action"], record["target"], record["subject_id"], record["reason"])
    assert audit_fields == ("adjust_wallet", ADJUSTMENT_PATH, adjustment["id"], "goodwill")


async def test_idempotency_key_replays_response_and_rejects_different_body(harness):
    first_response = await harness.post(ADJUSTMENT_PATH, CREDIT_BODY, idempotency_key="once")
    equivalent_body = dict(reversed(CREDIT_BODY.items())) | {"currency": "eur"}
    assert (
        await harness.post(ADJUSTMENT_PATH, equivalent_body, idempotency_key="once")
        == first_response
    )
    problem = await harness.post(
        ADJUSTMENT_PATH,
        CREDIT_BODY | {"amount_minor": 501},
        idempotency_key="once",
        expected_status=409,
    )
    assert problem["code"] == "idempotency_key_reused"
    assert (await harness.get_wallet())["balance_minor"] == 500


async def test_concurrent_requests_with_same_idempotency_key_execute_once(harness):
    async with open_harness(harness.services.settings) as second_harness:
        responses = await asyncio.gather(
            *(
                server.post(ADJUSTMENT_PATH, CREDIT_BODY, idempotency_key="once")
                for server in [harness, second_harness] * 5
            )
        )
    assert len({response["id"] for response in responses}) == 1
    assert (await harness.get_wallet())["balance_minor"] == 500


async def test_order_idempotency_key_stays_reserved_after_response_is_purged(harness):
    await harness.post("/orders", ORDER_BODY, idempotency_key="once")
    await harness.execute_sql("DELETE FROM api_answers")  # 0.1.0 purged the key with the response
    await harness.post("/orders", ORDER_BODY, idempotency_key="once", expected_status=409)
    assert await harness.count_rows("orders") == 1


async def test_idempotency_key_never_executes_again_after_its_response_is_purged(harness):
    requests = [
        (ADJUSTMENT_PATH, CREDIT_BODY),
        ("/keys", {"name": "desk", "scopes": ["read"]}),
        ("/keys/desk/revoke", {}),
    ]
    for path, body in requests:
        await harness.post(path, body, idempotency_key="once")
    for purged_count in (3, 0):
        harness.advance_clock(days=400)
        task_counts = await harness.run_maintenance_tasks("purge_api_answers")
        assert task_counts == {"purge_api_answers": purged_count}
        for path, body in requests:
            problem = await harness.post(path, body, idempotency_key="once", expected_status=409)
            assert problem["code"] == "idempotency_key_reused"
    assert (await harness.get_wallet())["balance_minor"] == 500
    assert await harness.count_rows("api_answers WHERE answer IS NOT NULL") == 0
    await require_known_keys(harness.db)
    assert (await rotate_encryption_key(harness.db, lambda _count: None))["api_answers.answer"] == 0


async def test_maintenance_mode_rejects_new_orders_but_settles_received_payments(harness, stripe):
    order, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.put("/maintenance", {"enabled": True})
    problem = await harness.post(
        "/orders", ORDER_BODY, idempotency_key="later", expected_status=503
    )
    assert problem["code"] == "maintenance_mode"

    await harness.deliver_webhooks(deliveries[0])
    assert ((await harness.reload_resource(order))["state"], await harness.get_balances()) == (
        "paid",
        PAID_ORDER_BALANCES,
    )
    await harness.put("/maintenance", {"enabled": False})
    await harness.post("/orders", ORDER_BODY, idempotency_key="later")


async def test_invalid_field_returns_422_with_field_name_and_creates_no_order(harness):
    invalid_overrides = [
        *(
            {"subtotal_minor": invalid_value}
            for invalid_value in (10.5, 10.0, "10", -1, True, 2**63, None)
        ),
        *({"currency": invalid_value} for invalid_value in ("EURO", "ZZZ", 978)),
        *({"customer_id": invalid_value} for invalid_value in ("", "a\x00", "x" * 256)),
        {"operation": "rent"},
        {"discount_minor": 1001},
        {"discount_minor": 1, "operation": "topup"},
        {"expires_in_seconds": 0},
        {"metadata": {"note": "x" * 5000}},
        {"subtotal": 1000},
    ]
    for override in invalid_overrides:
        problem = await harness.post("/orders", ORDER_BODY | override, expected_status=422)
        assert problem["errors"][0]["field"] == next(iter(override)), problem
    assert await harness.count_rows("orders") == 0


@pytest.mark.parametrize(
    ("headers", "body", "status", "code"),
    [
        ({}, b"{}", 422, "invalid_request"),
        ({}, b'{"customer_id": ', 422, "invalid_request"),
        ({}, b"[" * 100_000, 422, "invalid_request"),
        ({"Authorization": "Basic YTpi"}, b"{}", 401, "invalid_api_key"),
        ({"Idempotency-Key": ""}, None, 400, "idempotency_key_required"),
    ],
    ids=["empty", "truncated", "nested", "no key", "no idempotency key"],
)
async def test_malformed_request_returns_problem_document(harness, headers, body, status, code):
    headers = {"Authorization": f"Bearer {harness.api_key}", "Idempotency-Key": "k"} | headers
    content = {"data": body} if body else {"json": ORDER_BODY}
    async with harness.http.post(
        f"{harness.url}/v1/admin/orders", headers=headers, **content
    ) as response:
        assert (response.status, response.content_type) == (status, "application/problem+json")
        assert (await response.json())["code"] == code


async def test_input_case_whitespace_and_numeric_ids_are_normalized(harness):
    await harness.credit_wallet(300, customer_id="42")
    order = await harness.create_order(1000, " Goods", 42, currency="eur ")
    assert (order["customer_id"], order["currency"], order["wallet_minor"]) == ("42", "EUR", 300)
