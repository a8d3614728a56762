import asyncio
import json

import pytest

from ledgerhook.cli import (
    refunds,  # noqa: F401
)
from ledgerhook.cli.main import build_app
from ledgerhook.processor.base.errors import SetupError


@pytest.fixture
def cli(harness, monkeypatch, capsys):
    monkeypatch.setenv("LEDGERHOOK_URL", harness.url)
    monkeypatch.setenv("LEDGERHOOK_API_KEY", harness.api_key)

    def invoke_app(arguments):
        """Return the command's standard output, or its exit message."""
        try:
            build_app()(arguments, result_action="return_value")
        except SystemExit as exit_error:
            return f"exit: {exit_error.code}"
        return capsys.readouterr().out

    async def run_command(command_line, *extra_arguments):
        capsys.readouterr()
        output = await asyncio.to_thread(invoke_app, [*command_line.split(), *extra_arguments])
        # The installation runs in this process, so its log shares the stream.
        return (
            json.JSONDecoder().raw_decode(output, _find_json_start(output))[0]
            if "--json" in command_line
            else output
        )

    return run_command


def _find_json_start(output):
    return min(i for i in (("\n" + output).find(f"\n{bracket}") for bracket in "{[") if i >= 0)


async def test_batch_file_is_previewed_submitted_once_and_cancelled(harness, stripe, cli, tmp_path):
    await harness.pay_order(stripe, await harness.create_order(reference="007"))
    await cli("refunds create 007 --by-reference --amount-minor 400 --reason test")
    path, output_path = tmp_path / "refunds.csv", tmp_path / "results.csv"
    command = f"refunds batch {path} --reason test"
    path.write_text("order_reference,amount_minor\n007,700\n1.2E+11,1\n")
    with pytest.raises(SetupError, match="Nothing was refunded"):
        await cli(command)
    path.write_text("order_reference,amount_minor\n007,700\n")

    assert "6.00 EUR" in await cli(f"{command} --dry-run --output {output_path}")
    assert '600,0,"partly_refunded"' in output_path.read_text()
    batch = await cli(f"{command} --json")
    path.write_text("Order reference;Amount\r\n007;7,00\r\n")
    assert (await cli(f"{command} --currency eur --json"))["id"] == batch["id"]
    assert "cancelling" in await cli(f"refund-batches cancel {batch['id']} --reason test")
    await harness.drain_queues()
    assert "1 cancelled" in await cli(f"refund-batches show {batch['id']} --wait")


async def test_order_refund_and_case_workflow_runs_from_cli(harness, stripe, cli, tmp_path):
    (credentials_path := tmp_path / "stripe.json").write_text(
        json.dumps(stripe.config["credentials"])
    )
    put_command = f"providers put stripe --kind stripe --api-url {stripe.config['api_url']}"
    assert "/v1/webhooks/stripe" in await cli(f"{put_command} --credentials {credentials_path}")
    assert (await cli("providers check stripe --json"))["passed"]

    order = await cli("orders create --customer ann --currency eur --subtotal-minor 1250 --json")
    payment = await cli(f"orders pay {order['id']} --provider stripe --json")
    await harness.deliver_webhooks(stripe.pay_checkout(payment["checkout_url"], 1000)[0])
    assert "12.50 EUR" in await cli("orders list --customer ann --state PENDING")
    assert payment["id"] in await cli(f"orders show {order['id']}")
    assert "underpayment" in await cli("payments list --status succeeded --since 2020-01-01")

    (webhook,) = await cli("webhooks list --status processed --json")
    assert "pending" in await cli(f"webhooks replay {webhook['id']}")
    stripe.refund_status = "failed"
    refund = await cli(f"refunds create {payment['id']} --reason all --metadata.ticket 7 --json")
    await harness.drain_queues()
    stripe.refund_status = "succeeded"
    refund = await cli(f"refunds retry {refund['id']} --reason again --json")
    refund = await cli(f"refunds cancel {refund['id']} --reason typo --json")
    assert (refund["status"], refund["metadata"]) == ("cancelled", {"ticket": "7"})
    refund = await cli(f"refunds create {payment['id']} --reason part --amount-minor 400 --json")
    await harness.drain_queues()
    assert "succeeded" in await cli(f"refunds show {refund['id']}")
    (case,) = await cli("cases list --json")
    assert "resolved" in await cli(f"cases resolve {case['id']} credit-wallet")
    assert (await harness.get_wallet())["balance_minor"] == 600


async def test_every_list_command_prints_table(harness, stripe, receiver, cli):
    assert "whsec_" in await cli(f"endpoints put shop {receiver.url} --event-types order.*")
    order = await harness.create_order()
    await harness.pay_order(stripe, order)
    await harness.pay_order(stripe, await harness.create_order(), 1)
    await cli(f"refunds create {order['id']} --reason", "[red]x\x1b[2J")
    command_groups = (
        "providers orders payments refunds cases webhooks endpoints events fulfillments"
    )
    for command_line in [
        *(f"{group} list" for group in command_groups.split()),
        "endpoints attempts shop",
    ]:
        assert len((await cli(command_line)).splitlines()) > 1, command_line
    assert r"[red]x\x1b[2J" in await cli("refunds list")


async def test_failed_command_prints_one_line_with_cause(cli, monkeypatch):
    assert "There is no order 'nope'. (order_not_found)" in await cli("orders show nope")
    assert "state: Input should be" in await cli("orders list --state payed")
    monkeypatch.delenv("LEDGERHOOK_API_KEY")
    assert "LEDGERHOOK_API_KEY is not set" in await cli("orders list")


async def test_put_commands_send_only_the_given_options(receiver, cli):
    await cli(f"endpoints put shop {receiver.url} --event-types order.* --fulfills --disabled")
    for options, expected in [
        ("", (["order.*"], True, False)),
        ("--no-fulfills --enabled", (["order.*"], False, True)),
    ]:
        endpoint = await cli(f"endpoints put shop {options} --json")
        assert (endpoint["event_types"], endpoint["fulfills"], endpoint["enabled"]) == expected

    await cli(f"providers put bank --kind manual --api-url {receiver.url}")
    provider = await cli('providers put bank --json --settings {"payment_window_days":3}')
    assert provider["api_url"] == receiver.url
    provider = await cli("providers put bank --clear api-url --json")
    assert (provider["api_url"], provider["settings"]["payment_window_days"]) == (None, 3)
