"""A new Ledgerhook installation with default settings and fsync on, run through its CLI."""

import base64
import os
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.harness import stripe
from bench.harness.load import BenchmarkError, render_request, send_requests
from bench.harness.support import (
    execute_sql,
    find_free_port,
    preallocate_wal_files,
    wait_until,
    wait_until_listening,
)
from bench.harness.usage import ResourceUsage
from ledgerhook.local.child_processes import ChildProcess, create_temporary_directory
from ledgerhook.local.instances import run_private_servers

REPOSITORY_ROOT = Path(__file__).parents[2]
BASE_COMMAND = (sys.executable, "-m", "ledgerhook")
RATE_UPPER_BOUND_PER_SECOND = 30_000


@contextmanager
def run_installation(*, with_worker=True, settings=None):
    """Start the server and a worker, configure a Stripe provider, and run `verify` on exit."""
    with ExitStack() as stack:
        servers = stack.enter_context(run_private_servers())
        preallocate_wal_files(servers.database_url)
        log_directory = stack.enter_context(create_temporary_directory())
        api = stack.enter_context(stripe.serve_unavailable_api())
        app = Installation(servers, log_directory, settings or {})
        stack.callback(app.stop_processes)
        try:
            app.start_server(f"http://127.0.0.1:{api.server_port}")
            if with_worker:
                app.start_worker()
                wait_until(lambda: app.call_api("GET", "/status")["upkeep"], "the worker to start")
            yield app
            app.run_command("verify")
        except BenchmarkError as error:
            error.add_note(app.read_log_tails())
            raise
        if api.calls:
            print(f"Note: {len(api.calls)} calls to Stripe's API were rejected", file=sys.stderr)


class Installation:
    def __init__(self, servers, log_directory, settings):
        self.servers = servers
        self.port = find_free_port()
        self._log_directory = log_directory
        self._child_processes = {}
        inherited_environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("LEDGERHOOK_", "PG"))
        }
        self._environment = inherited_environment | {
            "DATABASE_URL": servers.database_url,
            "REDIS_URL": servers.redis_url,
            "APP_DATA_ENCRYPTION_KEY": base64.b64encode(os.urandom(32)).decode(),
            "LEDGERHOOK_MODE": "test",
            **settings,
        }

    def start_server(self, stripe_url):
        self.run_command("migrate")
        self.api_key = self.run_command("keys", "create", "bench", "--scope", "admin").strip()
        self._child_processes["server"] = self.spawn_process("serve", "--port", str(self.port))
        wait_until_listening(self._child_processes["server"], self.port)
        self.configure_stripe(stripe_url)

    def configure_stripe(self, stripe_url):
        credentials = {"api_key": stripe.API_KEY, "webhook_secrets": [stripe.WEBHOOK_SECRET]}
        provider = {"kind": "stripe", "credentials": credentials, "api_url": stripe_url}
        self.call_api("PUT", f"/providers/{stripe.PROVIDER}", provider)

    def start_worker(self, *options):
        self._child_processes["worker"] = self.spawn_process("worker", *options)

    def stop_worker(self):
        self._child_processes.pop("worker").stop()

    def stop_processes(self):
        while self._child_processes:
            self._child_processes.popitem()[1].stop()

    def spawn_process(self, *arguments, command=BASE_COMMAND):
        """Start `command` with `arguments`, and its output redirected to a log file."""
        with (self._log_directory / f"{arguments[0]}.log").open("ab") as log_file:
            options = {
                "env": self._environment,
                "cwd": REPOSITORY_ROOT,
                "stdout": log_file,
                "stderr": log_file,
            }
            return ChildProcess([*command, *arguments], **options)

    def run_command(self, *arguments):
        """Run `ledgerhook ARGUMENTS` to completion and return its standard output."""
        options = {"env": self._environment, "cwd": REPOSITORY_ROOT, "timeout": 3600}
        process = subprocess.run(
            [*BASE_COMMAND, *arguments], capture_output=True, text=True, **options
        )
        if process.returncode:
            raise BenchmarkError(
                f"`{' '.join(arguments)}` failed: {process.stdout}{process.stderr}"
            )
        return process.stdout

    def build_request(self, method, path, body=b""):
        """Return a serialized request for `path`, which is relative to /v1/admin."""
        headers = {"Authorization": f"Bearer {self.api_key}"}
        if method == "POST":
            headers["Idempotency-Key"] = str(uuid.uuid4())
        return render_request(method, f"/v1/admin{path}", body, headers)

    def send_requests(self, requests, **options):
        return send_requests(self.port, requests, **options)

    def call_api(self, method, path, body=b""):
        return self.send_requests(
            [self.build_request(method, path, body)], connection_count=1
        ).parse_bodies()[0]

    def execute_sql(self, statement, *arguments):
        return execute_sql(self.servers.database_url, statement, *arguments)

    def vacuum_database(self):
        """Vacuum the rows written by setup, so that autovacuum does not during the measurement."""
        self.execute_sql("VACUUM ANALYZE")

    def get_balance_minor(self, account_type):
        balances = self.call_api("GET", f"/ledger/balances?currency={stripe.CURRENCY}")["data"]
        return sum(row["balance_minor"] for row in balances if row["account_type"] == account_type)

    def count_due_jobs(self, queue="webhooks"):
        return self.call_api("GET", "/status")["queues"][queue]["due"]

    def wait_until_posted(self, received_minor, **wait_options):
        """Wait until no webhook job is due and `provider_clearing` totals `received_minor`."""

        def is_posted():
            if due_count := self.count_due_jobs():
                # Each poll counts the backlog in the database, so the interval grows with it.
                time.sleep(due_count / RATE_UPPER_BOUND_PER_SECOND)
                return False
            return self.get_balance_minor("provider_clearing") == received_minor

        wait_until(is_posted, f"{received_minor} minor units to be posted", **wait_options)

    def track_usage(self):
        pids_by_tier = {name: child.process.pid for name, child in self._child_processes.items()}
        return ResourceUsage(
            pids_by_tier
            | {"PostgreSQL": self.servers.postgres.pid, "Redis": self.servers.redis.pid}
        )

    def read_log_tails(self):
        log_paths = [*self._log_directory.iterdir(), self.servers.postgres.log_path]
        return "\n".join(
            f"{log_path.name}: {line[:2000]}"
            for log_path in log_paths
            for line in log_path.read_text(errors="replace").splitlines()[-5:]
        )
