"""Builders of raw SQL statements that bypass application-level validation."""

import json
import uuid


def build_entry(account, amount_minor, owner=None, currency="EUR"):
    """Build a ledger entry. `owner` is a customer id, provider name or fund name."""
    has_account_name = account in ("provider_clearing", "fund")
    return {
        "account_type": account,
        "account_name" if has_account_name else "customer_id": owner,
        "currency": currency,
        "amount_minor": amount_minor,
    }


def build_entries_sql(transaction_id, *entries):
    return f"""
        INSERT INTO ledger_entries (transaction_id, account_type, account_name, customer_id,
                                    currency, amount_minor, posted_at)
        SELECT '{transaction_id}', e.*, now() FROM json_to_recordset('{json.dumps(entries)}')
            e(account_type text, account_name text, customer_id text, currency text,
              amount_minor bigint)"""


def build_transaction_sql(*entries, **header):
    unique_id = uuid.uuid4().hex
    header = {
        "id": f"txn_{unique_id}",
        "type": "adjustment",
        "idempotency_key": unique_id,
        "reference_type": "adjustment",
        "reference_id": unique_id,
        "entry_count": len(entries),
        "occurred_at": "now",
        "posted_at": "now",
    } | header
    values = ", ".join(f"'{value}'" for value in header.values())
    insert_sql = f"INSERT INTO ledger_transactions ({', '.join(header)}) VALUES ({values})"
    return f"WITH header AS ({insert_sql}) {build_entries_sql(header['id'], *entries)};"


def build_adjustment_sql(owner, amount_minor, account="customer_wallet", **header):
    """Build SQL that credits a wallet or fund, or debits it if `amount_minor` is negative."""
    return build_transaction_sql(
        build_entry("adjustments", amount_minor),
        build_entry(account, -amount_minor, owner),
        **header,
    )


def build_copy_sql(table, condition="true", **changes):
    """Build SQL that inserts a copy of one row of `table`, with `changes` applied."""
    return f"""
        INSERT INTO {table} OVERRIDING SYSTEM VALUE
        SELECT (jsonb_populate_record(t, '{json.dumps(changes)}')).*
        FROM {table} t WHERE {condition} LIMIT 1;"""


def build_customer_filter(customer_id):
    return f"customer_id = '{customer_id}'"


def build_update_sql(table, condition, changes):
    return f"UPDATE {table} SET {changes} WHERE {condition};"
