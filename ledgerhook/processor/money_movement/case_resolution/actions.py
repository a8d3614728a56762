"""The actions of the case types, and their execution."""

from functools import partial

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job
from ledgerhook.processor.ledger.accounts import UNAPPLIED, WRITE_OFFS
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.cases.case_types import CASE_TYPES, Action, CaseAction
from ledgerhook.processor.money_movement.cases.lifecycle import resolve_case
from ledgerhook.processor.money_movement.cases.rows import Case
from ledgerhook.processor.money_movement.cases.unapplied import adjust_unapplied_amount
from ledgerhook.processor.money_movement.inbox.rows import Webhook
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.amounts import get_remaining_amount
from ledgerhook.processor.money_movement.refunds.creation import (
    list_refund_destinations,
    refund_payment,
)
from ledgerhook.processor.money_movement.refunds.outcomes import resolve_refund_manually
from ledgerhook.processor.money_movement.refunds.payment_reversal import (
    collect_debt,
    get_payment_reversal,
    write_off_debt,
)
from ledgerhook.processor.money_movement.refunds.retries import find_replacement_id, retry_refund
from ledgerhook.processor.money_movement.refunds.rows import Destination, Refund
from ledgerhook.processor.money_movement.wallets.wallet import build_insufficient_funds_error


def get_case_actions(uow: UnitOfWork, case: Case) -> dict[Action, CaseAction]:
    """Return the available actions: none if `case` is resolved or its type is unknown."""
    if case.status != "open" or case.type not in CASE_TYPES:
        return {}
    actions = CASE_TYPES[case.type].actions
    return {action.name: action for action in actions if action.is_available(uow, case)}


def apply_case_action(uow: UnitOfWork, case: Case, action: Action, note: str) -> Case:
    actions = get_case_actions(uow, case)
    if action not in actions:
        hint = f"Choose from {', '.join(actions)}." if actions else "It has no available actions."
        detail = f"{action} does not apply to this {case.status} {case.type} case. {hint}"
        raise ConflictError("action_not_available", detail, actions=list(actions))
    actions[action].execute(uow, uow.update(case, note=note), note)
    return uow.require_row(Case, case.id)


def _get_refundable_minor(uow: UnitOfWork, case: Case) -> int:
    """Return the unreserved amount in `case`, or else the amount of its failed refund."""
    if case.amount_minor:
        return get_remaining_amount(uow.require_row(Payment, case.payment_id))
    failed_refund = uow.require_row(Refund, case.subject_id)
    return 0 if find_replacement_id(uow, failed_refund) else failed_refund.amount_minor


def _build_refund_action(name: Action, destination: Destination) -> CaseAction:
    def is_available(uow: UnitOfWork, case: Case) -> bool:
        payment = uow.require_row(Payment, case.payment_id)
        amount_minor = _get_refundable_minor(uow, case)
        return amount_minor > 0 and destination in list_refund_destinations(
            uow, payment, amount_minor
        )

    def request_refund(uow: UnitOfWork, case: Case, note: str) -> None:
        if case.amount_minor:  # a case that holds money is resolved when the refund succeeds
            payment = uow.require_row(Payment, case.payment_id)
            refund_payment(uow, payment, _get_refundable_minor(uow, case), note, "", destination)
        else:
            resolve_case(uow, case, name)
            retry_refund(
                uow, uow.require_row(Refund, case.subject_id), destination, is_operator=True
            )

    return CaseAction(name, request_refund, is_available)


def _has_refundable_amount(uow: UnitOfWork, case: Case) -> bool:
    return _get_refundable_minor(uow, case) > 0


def _write_off_unapplied_amount(uow: UnitOfWork, case: Case, note: str) -> None:
    payment = uow.require_row(Payment, case.payment_id)
    amount_minor = get_remaining_amount(payment)
    posting = Posting(UNAPPLIED, WRITE_OFFS, amount_minor, payment.currency)
    # A case reopens if money returns to it, so it can be written off more than once.
    reference = ("case", f"{case.id}:{payment.written_off_minor}")
    post_transaction(uow, "write_off", reference, [posting], reason=note)
    uow.update(payment, written_off_minor=payment.written_off_minor + amount_minor)
    adjust_unapplied_amount(uow, payment, -amount_minor, "write_off")


def _collect_debt(uow: UnitOfWork, case: Case, _note: str) -> None:
    payment = uow.require_row(Payment, case.payment_id)
    debt_minor = get_payment_reversal(uow, payment).debt_minor
    if not collect_debt(uow, payment, debt_minor):
        raise build_insufficient_funds_error(debt_minor, 0)


def _write_off_debt(uow: UnitOfWork, case: Case, _note: str) -> None:
    write_off_debt(uow, uow.require_row(Payment, case.payment_id))


def _resolve_refund(uow: UnitOfWork, case: Case, note: str, *, succeeded: bool) -> None:
    resolve_refund_manually(uow, case.subject_id, note, succeeded=succeeded)


def _retry_job(uow: UnitOfWork, case: Case, _note: str) -> None:
    queue = CASE_TYPES[case.type].queue
    assert queue is not None
    enqueue_job(uow, queue, case.subject_id, case.evidence["provider"])
    resolve_case(uow, case, "retry")


def _dismiss_case(uow: UnitOfWork, case: Case, _note: str) -> None:
    resolve_case(uow, case, "dismiss")


def _dismiss_webhook(uow: UnitOfWork, case: Case, note: str) -> None:
    _dismiss_case(uow, case, note)
    uow.update(uow.require_row(Webhook, case.subject_id), ignored_reason="dismissed")


REFUND = _build_refund_action("refund", "provider")
CREDIT_WALLET = _build_refund_action("credit_wallet", "wallet")
WRITE_OFF_UNAPPLIED = CaseAction("write_off", _write_off_unapplied_amount, _has_refundable_amount)
COLLECT_DEBT = CaseAction("collect", _collect_debt)
WRITE_OFF_DEBT = CaseAction("write_off", _write_off_debt)
CONFIRM_REFUND = CaseAction("confirm_refund", partial(_resolve_refund, succeeded=True))
FAIL_REFUND = CaseAction("fail_refund", partial(_resolve_refund, succeeded=False))
RETRY_JOB = CaseAction("retry", _retry_job)
DISMISS = CaseAction("dismiss", _dismiss_case)
DISMISS_WEBHOOK = CaseAction("dismiss", _dismiss_webhook)
