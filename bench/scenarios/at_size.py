"""Reads, `verify`, export and settlement with 5,000,000 entries, 1,000,000 in one wallet."""

import requests

from bench.harness import stripe
from bench.harness.history import HIGH_VOLUME_CUSTOMER_ID, HistoryGenerator
from bench.harness.installation import run_installation
from bench.harness.load import render_request
from bench.harness.measurements import Baseline, Measurement, get_percentile_ms
from bench.harness.settlement import create_orders, run_warm_up, settle_payments
from bench.harness.support import assert_equal
from bench.harness.usage import ResourceUsage
from ledgerhook.local.child_processes import create_temporary_directory

IS_LARGE = True
SAMPLE_COUNT = 200
SECONDS_PER_PATH = 10
WALLET_PATH = f"/customers/{HIGH_VOLUME_CUSTOMER_ID}/wallets/{stripe.CURRENCY}"


def measure_scenario(run):
    with run_installation() as app:
        history_generator = HistoryGenerator(app, run)
        history_generator.generate_history(0.1)
        baseline_latencies, baseline_usages = _measure_reads(app, run), _measure_commands(app)
        history_generator.generate_history(1)
        read_latencies, command_usages = _measure_reads(app, run), _measure_commands(app)
        entry_count = app.execute_sql("SELECT count(*) FROM ledger_entries")
        run_warm_up(app, run)
        settlement = settle_payments(app, create_orders(app, run.build_payments()))
    yield Measurement("ledger", entry_count, "entries")
    yield Measurement(
        "settled", settlement.rate_per_second, "/s", baseline=run.plain_baseline, minimum=0.8
    )
    for name, usage in command_usages.items():
        yield Measurement(name, usage.elapsed_seconds, "s", upper_limit=60)
        memory_baseline = Baseline("10% size", baseline_usages[name].peak_rss_mb[name])
        yield Measurement(
            f"{name}, memory", usage.peak_rss_mb[name], "MB", memory_baseline, upper_limit=1.2
        )
    for name, latencies_seconds in read_latencies.items():
        latency_baseline = Baseline("10% size", get_percentile_ms(baseline_latencies[name], 50))
        limit_ms = 200 if name.startswith("console") else 50
        yield Measurement(
            f"{name}, p99", get_percentile_ms(latencies_seconds, 99), "ms", upper_limit=limit_ms
        )
        yield Measurement(
            f"{name}, p50",
            get_percentile_ms(latencies_seconds, 50),
            "ms",
            latency_baseline,
            upper_limit=2,
        )


def _build_read_requests(app):
    middle_row_sql = "SELECT {0} FROM {1} ORDER BY id OFFSET (SELECT count(*) / 2 FROM {1}) LIMIT 1"
    order_id = app.execute_sql(middle_row_sql.format("id", "orders"))
    payment_id = app.execute_sql(middle_row_sql.format("id", "payment_intents"))
    timestamp = app.execute_sql(middle_row_sql.format("created_at", "orders")).strftime(
        "%Y-%m-%dT%H:%M:%SZ"
    )
    api_paths = {
        "ledger balances": f"/ledger/balances?currency={stripe.CURRENCY}",
        "ledger balances, past": f"/ledger/balances?currency={stripe.CURRENCY}&as_of={timestamp}",
        "ledger transactions": "/ledger/transactions",
        "ledger transactions of a rare type": "/ledger/transactions?type=write_off",
        "high-volume wallet": WALLET_PATH,
        "high-volume wallet, past": f"{WALLET_PATH}/balance?as_of={timestamp}",
        "high-volume wallet, statement": f"{WALLET_PATH}/statement",
        "orders": "/orders",
        "orders, a middle page": f"/orders?cursor={order_id}",
        "orders in a rare state": "/orders?state=refunded",
        "orders of the high-volume customer": f"/orders?customer_id={HIGH_VOLUME_CUSTOMER_ID}",
        "orders of a typical customer": "/orders?customer_id=customer-0",
        "payments": "/payments",
        "payments in a rare status": "/payments?status=failed",
        "events": "/events",
        "status": "/status",
    }
    console_paths = {
        "overview": "/",
        "payments": "/payments",
        "a payment": f"/payments/{payment_id}",
        "high-volume customer": f"/customer?id={HIGH_VOLUME_CUSTOMER_ID}",
        "trial balance": "/ledger",
        "search": "/search?q=no-such-resource",
    }
    cookie = _create_session_cookie(app)
    return {name: app.build_request("GET", path) for name, path in api_paths.items()} | {
        f"console, {name}": render_request("GET", f"/console{path}", headers={"Cookie": cookie})
        for name, path in console_paths.items()
    }


def _create_session_cookie(app):
    url = f"http://127.0.0.1:{app.port}/console/sign-in"
    response = requests.post(url, {"key": app.api_key}, allow_redirects=False, timeout=30)
    return response.headers["Set-Cookie"].partition(";")[0]


def _measure_reads(app, run):
    latencies_by_name = {}
    for name, request in _build_read_requests(app).items():
        max_sample_count = int(
            SECONDS_PER_PATH / app.send_requests([request], connection_count=1).elapsed_seconds
        )
        sample_count = max(10, min(run.scale_count(SAMPLE_COUNT), max_sample_count))
        latencies_by_name[name] = app.send_requests(
            [request] * sample_count, connection_count=1
        ).latencies_seconds
    return latencies_by_name


def _measure_commands(app):
    usages = {}
    with create_temporary_directory() as directory:
        commands = {
            "verify": ["verify"],
            "export as CSV": ["export", "--output", directory / "ledger.csv"],
            "export as Beancount": ["export", "--output", directory / "ledger.beancount"],
        }
        for name, arguments in commands.items():
            with (
                app.spawn_process(*arguments) as child,
                ResourceUsage({name: child.process.pid}) as usages[name],
            ):
                assert_equal(f"the exit status of {name}", child.process.wait(3600), 0)
    return usages
