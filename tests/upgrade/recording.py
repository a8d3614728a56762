"""What `generate_dump.py` stored: the release's database, its responses and the fakes' state."""

import json
from compression import zstd

import asyncpg

from tests.upgrade.installation import RELEASE_DIRECTORY

DUMP_PATH = RELEASE_DIRECTORY / "database.sql.zst"
RECORDING_PATH = RELEASE_DIRECTORY / "recording.json.zst"


def read_recording():
    return json.loads(zstd.decompress(RECORDING_PATH.read_bytes()))


async def restore_dump(database_url):
    connection = await asyncpg.connect(database_url)
    try:
        await connection.execute(zstd.decompress(DUMP_PATH.read_bytes()).decode())
    finally:
        await connection.close()


def export_fake_state(fake):
    """Refunds and disputes are left out: no pending job requests an earlier one."""
    return {
        "credentials": fake.credentials,
        "saved_methods": fake.saved_methods if fake.provider_type == "stripe" else None,
        "checkouts": [
            [each.id, each.amount_minor, each.currency, each.request, each.status]
            for each in fake.checkouts.values()
        ],
        "payments": [
            [
                each.id,
                each.amount_minor,
                each.currency,
                each.request,
                each.status,
                each.checkout and each.checkout.id,
            ]
            for each in fake.payments.values()
        ],
    }


def import_fake_state(fake, state):
    if fake.provider_type == "stripe":
        fake.api_key, fake.saved_methods = fake.credentials["api_key"], state["saved_methods"]
    for checkout_id, amount_minor, currency, request, status in state["checkouts"]:
        fake.add_checkout(checkout_id, amount_minor, currency, request).status = status
    for payment_id, amount_minor, currency, request, status, checkout_id in state["payments"]:
        checkout = fake.checkouts.get(checkout_id)
        fake.add_payment(amount_minor, currency, request, checkout, payment_id).status = status
