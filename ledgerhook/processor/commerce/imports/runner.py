"""Execution of an import against the database, as a dry run or committed."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.commerce.imports.items import Item, import_item
from ledgerhook.processor.infrastructure.db.batcher import MAX_BATCH_SIZE
from ledgerhook.processor.infrastructure.db.database import Database, execute_commands
from ledgerhook.processor.infrastructure.db.unit_of_work import Command

type ImportRunner = Callable[[Database, Sequence[Command[bool]]], Awaitable[list[Any]]]


@dataclass
class ImportResult:
    new_counts: Counter[str] = field(default_factory=Counter)
    existing_count: int = 0
    errors: list[tuple[int, str]] = field(default_factory=list)


async def dry_run_import(db: Database, commands: Sequence[Command[bool]]) -> list[Any]:
    async with db.open_transaction("begin_lookup") as conn:
        return await execute_commands(conn, db.create_read_only_uow(), commands)


async def run_import(db: Database, commands: Sequence[Command[bool]]) -> list[Any]:
    return await asyncio.gather(*map(db.commit_command, commands), return_exceptions=True)


async def process_import_items(
    db: Database,
    items: Sequence[tuple[int, Item]],
    run_commands: ImportRunner,
    on_progress: Callable[[int], object],
) -> ImportResult:
    import_result = ImportResult()
    for chunk in batched(items, MAX_BATCH_SIZE, strict=False):
        results = await run_commands(db, [partial(import_item, item) for _, item in chunk])
        for (line, item), result in zip(chunk, results, strict=True):
            if isinstance(result, RequestError) and result.status < 500:
                import_result.errors.append((line, result.detail))
            elif isinstance(result, BaseException):
                raise result
            elif result:
                import_result.new_counts[item.item_type] += 1
            else:
                import_result.existing_count += 1
        on_progress(len(chunk))
    return import_result
