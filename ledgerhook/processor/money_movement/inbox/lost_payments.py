"""Payments that this installation started and whose rows a restore lost.

Until an order adopts one, what the provider holds of it is posted as unapplied, under a case.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypedDict

from msgspec.structs import replace

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.ids import (
    build_identity,
    get_id_identity,
    get_id_time,
    is_generated_id,
)
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job, send_signal
from ledgerhook.processor.infrastructure.restores import list_recent_restores, report_lost_commit
from ledgerhook.processor.ledger.accounts import UNAPPLIED, get_clearing_account
from ledgerhook.processor.ledger.fees import Fee, post_fee_change
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT, Case
from ledgerhook.processor.money_movement.inbox.update_dispatch import UpdateOrigin
from ledgerhook.processor.money_movement.records.payments import (
    CONFIRMATIONS,
    PAYMENT_BY_REFERENCE,
    Payment,
    get_payment_signal_name,
)
from ledgerhook.processor.providers.idempotency import has_identity
from ledgerhook.processor.providers.updates import (
    DisputeUpdate,
    PaymentReceived,
    PaymentUpdate,
    ProviderUpdate,
    RefundUpdate,
    UnconfirmedUpdate,
)

type _Movement = list[int]
"""The highest reported debit and credit of one payment, refund or dispute."""


class _FeeReport(TypedDict):
    amount_minor: int
    currency: str
    version: list[float]
    """The Unix times of the report at the provider and of its receipt."""


class LostPayment(Row, frozen=True, gc=False):
    table = "lost_payments"
    updatable_columns = frozenset(
        {
            "method_identity",
            "status",
            "currency",
            "movements",
            "held_minor",
            "fees",
            "revision",
            "released",
        }
    )

    id: str
    """The signal that the payment's webhooks wait for, and the subject of its case."""
    provider: str
    provider_reference: str
    identity: str
    status: Literal["pending", "failed", "succeeded"]
    movements: dict[str, _Movement]
    """By provider reference."""
    fees: dict[str, _FeeReport]
    """The latest report, by provider reference."""
    method_identity: str | None = None
    """A hash of the charged method, for a payment whose id may carry no identity."""
    currency: str | None = None
    held_minor: int = 0
    revision: int = 0
    """The number of postings so far."""
    released: bool = False
    """Whether it has no postings: it was adopted or dismissed, or is probably not ours."""

    @property
    def received_minor(self) -> int:
        _, credit_minor = self.movements.get(self.provider_reference, (0, 0))
        return credit_minor

    @property
    def next_reference(self) -> tuple[str, str]:
        """The ledger reference of its next posting."""
        return "lost_payment", f"{self.id}:{self.revision}"

    def get_lock_name(self) -> str:
        return "case:" + self.id


_SHARED_ACCOUNT_PREFIX = "shared_account:"
"""Starts the id of the row that records that another installation uses a provider's account."""
_HOLD_REASON = "no charge is sent until the recovery has listed them all"
LOST_PAYMENTS_BY_IDENTITY = Index(LostPayment, "identity", unprotected=_HOLD_REASON)
LOST_PAYMENTS_BY_METHOD = Index(LostPayment, "method_identity", unprotected=_HOLD_REASON)


def list_lost_payments(
    uow: UnitOfWork, index: Index[LostPayment], identity: str
) -> list[LostPayment]:
    """Return the lost payments with `identity` in `index` that no order has adopted."""
    return [
        lost_payment
        for lost_payment in uow.find_rows(index, identity)
        if not uow.find_row(
            PAYMENT_BY_REFERENCE, (lost_payment.provider_reference, lost_payment.provider)
        )
    ]


def record_unmatched_updates(
    uow: UnitOfWork, origin: UpdateOrigin, signal: str, updates: Sequence[ProviderUpdate]
) -> None:
    """Apply `updates`, which wait for `signal`, if they are about a lost payment."""
    for update in updates:
        lost_payment = uow.get(LostPayment, signal) or _add_lost_payment(
            uow, origin.provider, signal, update
        )
        if lost_payment is None or lost_payment.released:
            continue
        if (
            isinstance(update, PaymentReceived | PaymentUpdate)
            and update.charged_method
            and update.payment_id
            and not has_identity(uow, update.payment_id)
        ):
            method_identity = build_identity(update.charged_method)
            lost_payment = uow.update(lost_payment, method_identity=method_identity)
        match update:
            case PaymentUpdate(status="failed" | "cancelled") if lost_payment.status == "pending":
                uow.update(lost_payment, status="failed")
            case PaymentReceived():
                if lost_payment.status != "succeeded":
                    send_signal(uow, signal)  # its refunds and disputes may have arrived first
                lost_payment = uow.update(
                    lost_payment, status="succeeded", currency=update.currency
                )
                _post_movement(uow, lost_payment, update, [0, update.amount_minor])
                if update.fee_minor is not None:
                    _apply_fee_report(uow, signal, update, update.fee_minor, origin)
            case UnconfirmedUpdate():
                enqueue_job(uow, CONFIRMATIONS, lost_payment.id, origin.provider)
            case RefundUpdate() if update.status != "pending":
                returned_minor = update.amount_minor if update.status == "failed" else 0
                _post_movement(uow, lost_payment, update, [update.amount_minor, returned_minor])
            case DisputeUpdate():
                movement = [update.withdrawn_minor, update.reinstated_minor]
                _post_movement(uow, lost_payment, update, movement)
                if update.fee_minor or update.fee_reported_at:
                    net_fee_minor = update.fee_minor - update.fee_returned_minor
                    _apply_fee_report(uow, signal, update, net_fee_minor, origin)


def _add_lost_payment(
    uow: UnitOfWork, provider: str, signal: str, update: ProviderUpdate
) -> LostPayment | None:
    if not isinstance(update, PaymentReceived | PaymentUpdate) or not update.reference:
        return None
    payment_id = update.payment_id or ""
    if not is_generated_id(payment_id) or uow.get(Payment, payment_id):
        return None
    created_at, identity = get_id_time(payment_id), get_id_identity(payment_id)
    restores = [restore for restore in list_recent_restores(uow) if restore.covers_time(created_at)]
    if not restores:  # no commit of that time can be missing, so another installation made it
        _mark_account_shared(uow, provider)
        return None
    lost_payment = LostPayment(signal, provider, update.reference, identity, "pending", {}, {})
    if not any(restore.confirmed for restore in restores) and _is_account_shared(uow, provider):
        # Nothing is posted, but a charge with `identity` still adopts it instead of being sent.
        status = "succeeded" if isinstance(update, PaymentReceived) else lost_payment.status
        return uow.add(replace(lost_payment, status=status, released=True))
    report_lost_commit(uow, created_at)
    return uow.add(lost_payment)


def _is_account_shared(uow: UnitOfWork, provider: str) -> bool:
    return uow.get(LostPayment, _SHARED_ACCOUNT_PREFIX + provider) is not None


def _mark_account_shared(uow: UnitOfWork, provider: str) -> None:
    if not _is_account_shared(uow, provider):
        marker_id = _SHARED_ACCOUNT_PREFIX + provider
        uow.add(LostPayment(marker_id, provider, "none", "none", "failed", {}, {}, released=True))


def _post_movement(
    uow: UnitOfWork,
    lost_payment: LostPayment,
    update: PaymentReceived | RefundUpdate | DisputeUpdate,
    movement: _Movement,
) -> None:
    if update.currency != lost_payment.currency:
        return
    stored_movement = lost_payment.movements.get(update.reference, movement)
    merged_movement = list(map(max, movement, stored_movement, strict=True))
    movements = lost_payment.movements | {update.reference: merged_movement}
    if movements == lost_payment.movements:
        return
    debit_minor, credit_minor = map(sum, zip(*movements.values(), strict=True))
    held_minor = max(0, credit_minor - debit_minor)
    lost_payment = uow.update(lost_payment, movements=movements)
    _post_difference(uow, lost_payment, held_minor, update.occurred_at)
    summary = (
        f"{format_amount(held_minor, update.currency)} arrived at {lost_payment.provider} as"
        f" {lost_payment.provider_reference}, for a payment that is not in this database."
        " Adopt it into its order as `provider_reference`."
    )
    if not held_minor:
        _resolve_case(uow, lost_payment, "returned")
        return
    case = open_case(
        uow,
        "payment_lost",
        lost_payment.id,
        summary,
        amount_minor=held_minor,
        currency=update.currency,
        provider=lost_payment.provider,
        provider_reference=lost_payment.provider_reference,
    )
    uow.update(case, amount_minor=held_minor)


def _post_difference(
    uow: UnitOfWork, lost_payment: LostPayment, held_minor: int, occurred_at: datetime | None = None
) -> None:
    clearing_account, currency = get_clearing_account(lost_payment.provider), lost_payment.currency
    assert currency is not None
    posting = Posting(clearing_account, UNAPPLIED, held_minor - lost_payment.held_minor, currency)
    post_transaction(
        uow, "unapplied", lost_payment.next_reference, [posting], occurred_at=occurred_at
    )
    uow.update(lost_payment, held_minor=held_minor, revision=lost_payment.revision + 1)


def _apply_fee_report(
    uow: UnitOfWork,
    lost_payment_id: str,
    update: PaymentReceived | DisputeUpdate,
    fee_minor: int,
    origin: UpdateOrigin,
) -> None:
    reported_at = update.fee_reported_at or origin.received_at.replace(microsecond=0)
    version = [reported_at.timestamp(), origin.received_at.timestamp()]
    old_report = uow.require_row(LostPayment, lost_payment_id).fees.get(update.reference)
    if old_report is None or version > old_report["version"]:
        currency = update.fee_currency or update.currency
        report = _FeeReport(amount_minor=fee_minor, currency=currency, version=version)
        occurred_at = update.fee_reported_at if old_report else update.occurred_at
        _replace_fee(uow, lost_payment_id, update.reference, report, occurred_at or reported_at)


def _replace_fee(
    uow: UnitOfWork, lost_payment_id: str, reference: str, report: _FeeReport, occurred_at: datetime
) -> None:
    lost_payment = uow.require_row(LostPayment, lost_payment_id)
    old_fee, new_fee = (
        Fee(each["amount_minor"], each["currency"], None) if each else Fee(0, None, None)
        for each in (lost_payment.fees.get(reference), report)
    )
    post_fee_change(
        uow, lost_payment.provider, lost_payment.next_reference, old_fee, new_fee, occurred_at
    )
    fees = lost_payment.fees | {reference: report}
    uow.update(lost_payment, fees=fees, revision=lost_payment.revision + 1)


def _resolve_case(uow: UnitOfWork, lost_payment: LostPayment, resolution: str) -> None:
    if case := uow.find_row(CASE_BY_SUBJECT, (lost_payment.id, "payment_lost")):
        resolve_case(uow, uow.update(case, amount_minor=0), resolution)


def release_adopted_payments(
    uow: UnitOfWork, provider: str, updates: Sequence[ProviderUpdate]
) -> None:
    """Reverse the postings of each lost payment that `updates` have now posted to an order."""
    for update in updates:
        if isinstance(update, PaymentReceived):
            _release_lost_payment(
                uow, get_payment_signal_name(provider, update.reference), "adopted"
            )


def _release_lost_payment(uow: UnitOfWork, signal: str, resolution: str) -> None:
    lost_payment = uow.get(LostPayment, signal)
    if lost_payment and not lost_payment.released:
        lost_payment = uow.update(lost_payment, released=True)
        if lost_payment.currency:
            _post_difference(uow, lost_payment, 0)
            _resolve_case(uow, lost_payment, resolution)
        for reference, report in lost_payment.fees.items():
            _replace_fee(uow, signal, reference, report | {"amount_minor": 0}, uow.now)


def dismiss_lost_payment(uow: UnitOfWork, case: Case, _note: str) -> None:
    _release_lost_payment(uow, case.subject_id, "dismiss")
    _mark_account_shared(uow, uow.require_row(LostPayment, case.subject_id).provider)
