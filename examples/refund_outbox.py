"""A transactional outbox: a refund is requested if, and only if, your own transaction commits.

Create `SCHEMA` in your service's database, call `enqueue_refund` inside your transaction, and run
any number of relays:

    SERVICE_DATABASE_URL=postgresql://... python examples/refund_outbox.py
"""

import asyncio
import json
import logging
import os
from typing import Any

import asyncpg

from ledgerhook.client import (
    Ledgerhook,
    LedgerhookError,
    NotAllowed,
    RefundRejectedError,
    request_refund,
)

SCHEMA = """
CREATE TABLE refund_outbox (
    operation_id text PRIMARY KEY,
    arguments jsonb NOT NULL,
    due_at timestamptz DEFAULT now(),  -- null once the request is accepted or rejected
    refund_ids text[],
    error text
);
CREATE INDEX ON refund_outbox (due_at) WHERE due_at IS NOT NULL;
"""
# A row that is claimed but not finished, after an error or a crash, is due again in a minute.
CLAIM_ROW = """
UPDATE refund_outbox SET due_at = now() + interval '1 minute'
WHERE operation_id = (SELECT operation_id FROM refund_outbox WHERE due_at <= now()
                      ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING operation_id, arguments
"""
FINISH_ROW = """
UPDATE refund_outbox SET due_at = NULL, refund_ids = $2, error = $3 WHERE operation_id = $1
"""


async def enqueue_refund(conn: asyncpg.Connection, operation_id: str, **arguments: Any) -> None:
    """Store the `arguments` of `request_refund` in the current transaction of `conn`."""
    statement = "INSERT INTO refund_outbox (operation_id, arguments) VALUES ($1, $2::text::jsonb)"
    await conn.execute(statement, operation_id, json.dumps(arguments))


async def relay_due_refunds(conn: asyncpg.Connection, client: Ledgerhook) -> None:
    while row := await conn.fetchrow(CLAIM_ROW):
        operation_id, arguments = row["operation_id"], json.loads(row["arguments"])
        try:
            refunds = await request_refund(client, operation_id, **arguments)
        except (RefundRejectedError, TypeError) as error:
            if isinstance(error.__cause__, NotAllowed):
                raise  # an invalid API key would reject every row
            await conn.execute(FINISH_ROW, operation_id, None, str(error))
        except LedgerhookError as error:
            logging.warning("refund %s will be retried: %s", operation_id, error)
        else:
            await conn.execute(FINISH_ROW, operation_id, [refund.id for refund in refunds], None)


async def run_relay() -> None:
    conn = await asyncpg.connect(os.environ["SERVICE_DATABASE_URL"])
    async with Ledgerhook() as client:
        while True:
            await relay_due_refunds(conn, client)
            await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(run_relay())
