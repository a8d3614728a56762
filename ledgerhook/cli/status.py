"""`ledgerhook status`."""

from json import dumps

from ledgerhook.cli.remote import Item, JsonOption, print_table, run_with_client

_QUEUE_COUNTS = ("due", "throttled", "later", "waiting", "parked")


def show_status(*, json: JsonOption = False) -> None:
    """Show the workers, queues and providers. Uses LEDGERHOOK_URL and LEDGERHOOK_API_KEY."""
    status = run_with_client(lambda client: client.request("GET", "/status"))
    if json:
        print(dumps(status, indent=2))
        return
    print(f"Mode: {status['mode']}{', in maintenance' if status['maintenance'] else ''}")
    if not status["workers"]:
        print("No worker is running.")
    if status["open_cases"]:
        counts = (f"{count:,} {name}" for name, count in status["open_cases"].items())
        print(f"Open cases: {', '.join(counts)}")
    if status["failed_checks"]:
        print(f"Failed checks: {', '.join(status['failed_checks'])}")
    if failed_tasks := [name for name, run in status["upkeep"].items() if run["error"]]:
        print(f"Failing maintenance tasks: {', '.join(failed_tasks)}")
    for rows in (
        [_build_worker_row(status, worker) for worker in status["workers"]],
        [_build_queue_row(name, queue) for name, queue in status["queues"].items()],
        [_build_provider_row(status, name) for name in status["providers"]],
    ):
        if rows:
            print()
            print_table(rows, list(rows[0]))


def _build_worker_row(status: Item, worker: Item) -> Item:
    excluded_queues = [name for name in status["queues"] if name not in worker["queues"]]
    if len(excluded_queues) < len(worker["queues"]):
        queues = f"all except {','.join(excluded_queues)}" if excluded_queues else "all"
    else:
        queues = ",".join(worker["queues"])
    current_work = "; ".join(
        f"{work['queue']} {work['partition']} (batches: {work['batches']}, calls: {work['calls']})"
        for work in worker["current_work"] or ()
    )
    return {
        "worker": f"{worker['host']}:{worker['pid']}",
        "version": worker["version"],
        "started_at": worker["started_at"],
        "queues": queues,
        "current_work": "unknown" if worker["current_work"] is None else current_work or "idle",
    }


def _build_queue_row(name: str, queue: Item) -> Item:
    return {
        "queue": name,
        "workers": queue["workers"],
        **{count_name: f"{queue[count_name]:,}" for count_name in _QUEUE_COUNTS},
        "oldest_due": f"{queue['oldest_due_seconds']:,.0f} s" if queue["due"] else None,
    }


def _build_provider_row(status: Item, name: str) -> Item:
    provider = status["providers"][name]
    states = {
        "paused": name in status["paused_providers"],
        "held": name in status["held_providers"],
        "throttled": provider["throttled"],
    }
    return {
        "provider": name,
        "backlog": f"{provider['backlog']:,}",
        "calls/s": provider["calls_per_second"],
        "limit/s": provider["rate_limit_per_second"] or "none",
        "state": ", ".join(state for state, applies in states.items() if applies) or "ok",
    }
