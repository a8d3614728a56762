"""Fiscal receipt data. It identifies the customer, so it is encrypted and no route returns it."""

from typing import Protocol

import msgspec

from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.providers.adapter import Adapter, Receipt, SupportsReceipts
from ledgerhook.processor.providers.updates import InvalidPayloadError

MAX_RECEIPT_BYTES = 64 * 1024


class _RowWithReceipt(Protocol):
    @property
    def key(self) -> str | None: ...

    @property
    def receipt(self) -> bytes | None: ...


def check_receipt(
    adapter: Adapter, receipt: Receipt | None, amount_minor: int, currency: str
) -> None:
    """Reject a `receipt` that could not be prorated for a later refund or renewal."""
    if receipt is None:
        return
    if not isinstance(adapter, SupportsReceipts):
        raise build_field_error("receipt", f"is not supported by {adapter.provider_type} providers")
    if len(msgspec.json.encode(receipt)) > MAX_RECEIPT_BYTES:
        raise build_field_error("receipt", f"exceeds {MAX_RECEIPT_BYTES} bytes")
    try:
        adapter.prorate_receipt(receipt, amount_minor, currency)
    except InvalidPayloadError as error:
        raise build_field_error("receipt", str(error)) from None


def encrypt_receipt(uow: UnitOfWork, row_key: str, receipt: Receipt | None) -> bytes | None:
    return uow.cipher.encrypt_value(msgspec.json.encode(receipt), row_key) if receipt else None


def decrypt_receipt(uow: UnitOfWork, row: _RowWithReceipt) -> Receipt | None:
    if row.receipt is None:
        return None
    plaintext = uow.cipher.decrypt_value(row.receipt, getattr(row, row.key or ""))
    return msgspec.json.decode(plaintext, type=Receipt)
