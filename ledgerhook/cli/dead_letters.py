"""`ledgerhook dead-letters`."""

from json import dumps
from typing import Any

from ledgerhook.cli.remote import (
    Item,
    JsonOption,
    TimestampOption,
    create_command_group,
    print_table,
    run_with_client,
)
from ledgerhook.client import Ledgerhook

commands = create_command_group("dead-letters", "Replay jobs that have stopped retrying.")
_GROUP_FIELDS, _COUNT_FIELDS = ("queue", "partition", "reason"), ("replayed", "skipped")


@commands.command(name="replay")
def replay_dead_letters(
    *,
    queue: str | None = None,
    provider: str | None = None,
    endpoint: str | None = None,
    reason: str | None = None,
    since: TimestampOption = None,
    until: TimestampOption = None,
    note: str | None = None,
    dry_run: bool = False,
    json: JsonOption = False,
) -> None:
    """Requeue the dead letters that match every given filter, and resolve their cases.

    Args:
        queue: Only this queue.
        provider: Only the jobs of this provider.
        endpoint: Only deliveries and fulfillments for this endpoint.
        reason: Only those whose last error contains this text.
        note: For the audit log and each resolved case.
        dry_run: Count them by queue and reason, and change nothing.
    """
    groups = run_with_client(
        lambda client: _replay_pages(
            client,
            queue=queue,
            provider=provider,
            endpoint=endpoint,
            reason_contains=reason,
            since=since,
            until=until,
            note=note,
            dry_run=dry_run,
        )
    )
    totals = {name: sum(group[name] for group in groups) for name in _COUNT_FIELDS}
    if json:
        print(dumps({"dry_run": dry_run, **totals, "groups": groups}, indent=2))
    elif groups:
        print_table(groups, ["queue", "partition", *_COUNT_FIELDS, "reason"])
        print(f"{'Would replay' if dry_run else 'Replayed'} {totals['replayed']:,}.")
        if totals["skipped"]:
            print(f"{totals['skipped']:,} skipped; see `ledgerhook cases list --status open`.")
    else:
        print("No dead letter matches.")


async def _replay_pages(client: Ledgerhook, **fields: Any) -> list[Item]:
    """Request every page, and return the groups with their counts summed."""
    groups: dict[tuple[str, ...], Item] = {}
    cursor = None
    while True:
        page = await client.request("POST", "/dead-letters/replay", cursor=cursor, **fields)
        for group in page["groups"]:
            key = tuple(group[name] for name in _GROUP_FIELDS)
            if key in groups:
                group |= {name: group[name] + groups[key][name] for name in _COUNT_FIELDS}
            groups[key] = group
        if not (cursor := page["next_cursor"]):
            return list(groups.values())
