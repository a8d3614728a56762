"""Console actions and amount parsing."""

from typing import get_args
from unittest.mock import patch

import pytest

from ledgerhook.processor.infrastructure.api.routing import ROUTES
from ledgerhook.processor.money_movement.cases.case_types import Action as CaseAction
from ledgerhook.web.console.actions import ACTIONS
from ledgerhook.web.console.amounts import parse_amount
from tests.web.console.sample_data import FUND_NAME


def test_every_form_matches_its_route_and_every_case_action_has_button():
    for action in ACTIONS.values():
        model = ROUTES[action.route].body_model
        fields = model.model_fields if model else {}
        submitted_fields = {
            form_input.name for form_input in action.inputs
        } | action.fixed_fields.keys()
        assert (
            {name for name in fields if fields[name].is_required()}
            <= submitted_fields
            <= fields.keys()
        )
    assert all(
        ACTIONS[f"case_{name}"].fixed_fields == {"action": name} for name in get_args(CaseAction)
    )


async def test_resubmitted_form_executes_once_and_rejected_form_can_be_corrected(
    harness, sample_data, console_client
):
    page = await console_client.open_page(f"payments/{sample_data.paid_payment['id']}")
    error_page = await console_client.submit_form(
        page, "refund", amount_minor="100.01", reason="Late"
    )
    assert (error_page.status, "100.00 EUR" in error_page.text) == (409, True)

    for _ in range(2):
        success_page = await console_client.submit_form(error_page, "refund", amount_minor="10")
        assert "Refund requested." in success_page.text
    conflict_page = await console_client.submit_form(error_page, "refund", amount_minor="11")
    assert "already sent once" in conflict_page.text
    assert (await harness.reload_resource(sample_data.paid_payment))["refunding_minor"] == 1000

    await console_client.run_action(
        f"payments/{sample_data.paid_payment['id']}", "cancel_refund", reason="A typo"
    )
    assert (await harness.reload_resource(sample_data.paid_payment))["refunding_minor"] == 0


async def test_payment_withdrawal_and_wallet_actions_update_state(
    harness, stripe, sample_data, console_client
):
    await console_client.run_action("approvals", "approve", amount_minor="1 250,00")
    assert (await harness.reload_resource(sample_data.transfer))["classification"] == "paid"
    unpaid_payment = await harness.create_checkout(
        await harness.create_order(900, customer_id="bo"), "bank"
    )
    await console_client.run_action("approvals", "reject", reason="Never came")
    await console_client.run_action(f"orders/{unpaid_payment['order_id']}", "cancel_order")
    order = await harness.get(f"/orders/{unpaid_payment['order_id']}")
    assert (order["state"], order["payments"][0]["status"]) == ("cancelled", "cancelled")

    unreported_payment = await harness.create_checkout(
        await harness.create_order(900, customer_id="bo")
    )
    stripe.pay_checkout(unreported_payment["checkout_url"])
    await console_client.run_action(f"payments/{unreported_payment['id']}", "reconcile")
    assert (await harness.reload_resource(unreported_payment))["status"] == "succeeded"
    await console_client.run_action(
        f"orders/{unreported_payment['order_id']}", "refund_order", amount_minor=9, reason="x"
    )
    assert (await harness.reload_resource(unreported_payment))["refunding_minor"] == 900

    await console_client.run_action("withdrawals", "reject_withdrawal")
    await harness.post("/customers/ann/withdrawals", {"currency": "EUR", "amount_minor": 700})
    await console_client.run_action("withdrawals", "pay_withdrawal")
    assert [
        withdrawal["status"] for withdrawal in await harness.list_resources("/withdrawals")
    ] == [
        "paid",
        "rejected",
    ]
    await console_client.run_action(
        "customer?id=ann", "adjust_wallet", amount_minor="-3.5", reason="Typo"
    )
    assert (await harness.get_wallet())["balance_minor"] == 5000 - 700 - 350


async def test_pause_redelivery_subscription_and_fund_actions_update_state(
    harness, sample_data, receiver, console_client
):
    async def get_pause_state():
        status = await harness.get("/status")
        return status["maintenance"], status["paused_providers"]

    await console_client.run_action("", "start_maintenance")
    await console_client.run_action("providers", "pause")
    assert await get_pause_state() == (True, ["stripe"])
    await console_client.run_action("", "end_maintenance")
    await console_client.run_action("providers", "resume")
    assert await get_pause_state() == (False, [])

    receiver.status, receiver.requests = 500, []
    payment = sample_data.paid_payment
    # With a running clock, the retry after one second adds a request on a slow machine.
    with patch.object(harness.db, "clock", return_value=harness.db.clock()):
        await console_client.run_action(f"payments/{payment['id']}", "redeliver")
        await harness.drain_queues("deliveries")
        receiver.status = 204
        await console_client.run_action("deliveries", "redeliver_all")
        await harness.drain_queues("deliveries")
    subject_ids = [message["subject_id"] for message in receiver.list_messages("order.created")]
    assert subject_ids.count(payment["order_id"]) == 2
    assert await harness.list_resources("/deliveries") == []

    (initial_entitlement,) = await harness.list_resources("/entitlements")
    await console_client.run_action(
        "customer?id=ann", "extend_subscription", days="3", reason="Outage"
    )
    assert (await harness.list_resources("/entitlements"))[0]["ends_at"] > initial_entitlement[
        "ends_at"
    ]
    await console_client.run_action("customer?id=ann", "end_subscription", reason="Asked to")
    assert (await harness.list_resources("/entitlements"))[0]["status"] != "active"

    field_values = {"amount_minor": "12.50", "reason": "Tea", "mode": "random"}
    preview = await console_client.run_action(
        f"funds/{FUND_NAME}", "preview_expense", **field_values
    )
    await console_client.submit_form(preview, "spend")
    (expense, _) = await harness.list_resources("/funds/club/movements?type=expense")
    assert (expense["amount_minor"], expense["seed"]) == (
        1250,
        preview.get_form("spend")[1]["seed"],
    )
    await console_client.run_action(
        f"funds/{FUND_NAME}/movements/{expense['id']}", "correct_expense", reason="No tea"
    )
    assert (await harness.get("/funds/club"))["spent_minor"] == 2000


@pytest.mark.parametrize(
    ("currency", "amount_minor", "input_texts"),
    [
        ("EUR", 123450, ["1234.5", "1234,50", "1,234.50", "1.234,50", "1 234,50", " 1'234.50 eur"]),
        ("EUR", -50, ["-.5", "\u22120,50"]),
        ("JPY", 1250, ["1250", "1,250", "+1 250"]),
        ("KWD", 1250, ["1.250", "1,25"]),
    ],
)
def test_amount_is_parsed_with_currency_exponent(currency, amount_minor, input_texts):
    assert {parse_amount(input_text, currency) for input_text in input_texts} == {amount_minor}


@pytest.mark.parametrize(
    ("input_text", "currency", "expected_message"),
    [
        ("1,250", "EUR", "1250 or 1.250"),
        ("1,250", "KWD", "1250 or 1.250"),
        ("1.005", "EUR", "2 decimals"),
        ("1.000", "JPY", "no decimals"),
        ("12 50", "EUR", "such as 1250.50"),
        ("1e3", "JPY", "such as 1250"),
        ("5 USD", "EUR", "such as"),
        ("5", "EURO", "not a currency"),
    ],
)
def test_ambiguous_amount_is_rejected(input_text, currency, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        parse_amount(input_text, currency)
