"""The peer, @supabase/stripe-sync-engine: one upsert per event, and no ledger."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from bench.harness import stripe
from bench.harness.load import BenchmarkError, send_requests
from bench.harness.support import (
    assert_equal,
    execute_sql,
    find_free_port,
    preallocate_wal_files,
    wait_until_listening,
)
from bench.harness.usage import ResourceUsage
from ledgerhook.local.child_processes import ChildProcess, create_temporary_directory
from ledgerhook.local.instances import run_private_servers

SERVER_DIRECTORY = Path(__file__).parents[1] / "peer_server"
POOL_SIZE = 10  # The peer's default; on two cores 32 and 64 are slower.


def measure_peer(warm_up_payments, payments):
    """Send both lists' webhooks to the peer. Return the responses and usage for `payments`."""
    with (
        run_private_servers() as servers,
        _run_peer_server(servers.database_url) as (port, node_process),
    ):
        preallocate_wal_files(servers.database_url)
        send_requests(
            port, [stripe.build_succeeded_webhook(payment) for payment in warm_up_payments]
        )
        requests = [stripe.build_succeeded_webhook(payment) for payment in payments]
        with ResourceUsage(
            {"Node": node_process.process.pid, "PostgreSQL": servers.postgres.pid}
        ) as usage:
            responses = send_requests(port, requests)
        assert_equal(
            "sum of amount_received in the peer's table",
            execute_sql(
                servers.database_url, "SELECT sum(amount_received) FROM stripe.payment_intents"
            ),
            sum(payment.amount_minor for payment in (*warm_up_payments, *payments)),
        )
    return responses, usage


@contextmanager
def _run_peer_server(database_url):
    # The peer's migrations make this role the owner of their functions.
    execute_sql(database_url, "CREATE ROLE postgres")
    with create_temporary_directory() as directory, stripe.serve_unavailable_api() as api:
        script_path = _install_peer(directory)
        port = find_free_port()
        settings = {
            "NODE_ENV": "production",
            "PORT": str(port),
            "DATABASE_URL": database_url,
            "POOL_SIZE": str(POOL_SIZE),
            "STRIPE_API_KEY": stripe.API_KEY,
            "STRIPE_API_PORT": str(api.server_port),
            "STRIPE_WEBHOOK_SECRET": stripe.WEBHOOK_SECRET,
        }
        with ChildProcess(["node", script_path], env=os.environ | settings) as node_process:
            wait_until_listening(node_process, port)
            yield port, node_process
        assert_equal("the peer's calls to Stripe", api.calls, [])


def _install_peer(directory):
    if not (shutil.which("node") and shutil.which("npm")):
        raise BenchmarkError("the peer needs Node.js 26 and npm: install them, or pass --no-peer")
    for path in SERVER_DIRECTORY.iterdir():
        path.copy_into(directory)
    npm_options = [
        "--engine-strict",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--prefer-offline",
        "--loglevel=error",
    ]
    npm_command = ["npm", "install", "--prefix", directory, *npm_options]
    subprocess.run(npm_command, stdout=subprocess.DEVNULL, check=True, timeout=600)
    return directory / "server.cjs"
