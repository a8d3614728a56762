"""Runs the demo scenario on a temporary installation, and prints its ledger entries."""

import os
import subprocess

import aiohttp
import uvloop
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ledgerhook.local.demo_scenario import DemoClient, DemoStep, Json, run_demo_scenario
from ledgerhook.local.dev import COMMAND, LocalInstallation, run_local_installation
from ledgerhook.processor.base.currencies import format_amount


def run_demo() -> int:
    """Run the demo and return the exit status of `ledgerhook verify`."""
    console = Console(highlight=False)
    console.print("Starting a private PostgreSQL, Redis, server and worker...")
    # The user's `LEDGERHOOK_*` variables configure a different installation.
    base_environment = {
        name: value for name, value in os.environ.items() if not name.startswith("LEDGERHOOK_")
    }
    with run_local_installation(
        None, 0, base_environment | {"LEDGERHOOK_LOG_LEVEL": "error"}
    ) as installation:
        steps, balances = uvloop.run(_run_scenario(installation))
        console.print(_build_steps_table(steps))
        console.print("Money that settled nothing is `unapplied`, in a case for an operator.")
        console.print(_build_balances_table(balances))
        console.print("$ ledgerhook verify", style="bold")
        status = subprocess.run([*COMMAND, "verify"], env=installation.environment).returncode
    console.print("\n`ledgerhook dev` starts an installation that stays up.")
    return status


async def _run_scenario(installation: LocalInstallation) -> tuple[list[DemoStep], list[Json]]:
    async with aiohttp.ClientSession(installation.url) as http:
        client = DemoClient(http, installation.api_key)
        steps = [step async for step in run_demo_scenario(client)]
        return steps, (await client.send_request("GET", "/ledger/balances"))["data"]


def _build_steps_table(steps: list[DemoStep]) -> Table:
    table = Table(
        "What happens",
        Column("Outcome", no_wrap=True),
        Column("Ledger entries", no_wrap=True),
        Column("", justify="right", no_wrap=True),
        box=box.HORIZONTALS,
        show_lines=True,
        pad_edge=False,
        collapse_padding=True,
    )
    for step in steps:
        entries = sorted(step.entries, key=lambda entry: entry["amount_minor"] < 0)
        accounts = [
            f"{'Dr' if entry['amount_minor'] > 0 else 'Cr'} {entry['account_type']}"
            for entry in entries
        ]
        amounts = [
            format_amount(abs(entry["amount_minor"]), entry["currency"]) for entry in entries
        ]
        outcome = Text(step.outcome)
        outcome.highlight_regex(r"\A.*", "bold")
        table.add_row(step.description, outcome, "\n".join(accounts) or "none", "\n".join(amounts))
    return table


def _build_balances_table(balances: list[Json]) -> Table:
    table = Table("Account", Column("Balance", justify="right"), box=box.SIMPLE, pad_edge=False)
    for row in balances:
        table.add_row(row["account_type"], format_amount(row["balance_minor"], row["currency"]))
    return table
