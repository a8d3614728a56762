"""Stored exponents, so that amounts keep their meaning when ISO 4217 drops or changes a code.

Every listed currency is stored before a process can use it, so no write has to store one.
"""

from ledgerhook.processor.base.currencies import EXPONENTS, LISTED_EXPONENTS
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.sql import load_queries

_SCAN_TIMEOUT_SECONDS = 3600


async def load_currencies(db: Database) -> None:
    """Store any change of the installed list, and put the stored exponents into effect."""
    sql = load_queries("currencies")
    rows = await db.fetch_rows(sql["list_currencies"])
    outdated_codes = [
        code
        for code, exponent, is_pinned in rows
        if not is_pinned and LISTED_EXPONENTS.get(code) != exponent
    ]
    if outdated_codes or LISTED_EXPONENTS.keys() - {row["code"] for row in rows}:
        async with db.open_transaction("begin_long_write") as conn:
            await conn.execute(sql["lock_currencies"], timeout=_SCAN_TIMEOUT_SECONDS)
            if outdated_codes:
                await conn.execute(
                    sql["pin_used_currencies"], outdated_codes, timeout=_SCAN_TIMEOUT_SECONDS
                )
                await conn.execute(sql["delete_unpinned_currencies"], outdated_codes)
            listed_columns = list(LISTED_EXPONENTS), list(LISTED_EXPONENTS.values())
            await conn.execute(sql["insert_currencies"], *listed_columns)
            rows = await conn.fetch(sql["list_currencies"])
    EXPONENTS.update({code: exponent for code, exponent, _ in rows})
