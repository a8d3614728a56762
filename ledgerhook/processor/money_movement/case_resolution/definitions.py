"""The case types and their actions, except those of `fulfillment/`."""

from typing import get_args

from ledgerhook.processor.money_movement.case_resolution.actions import (
    COLLECT_DEBT,
    CONFIRM_REFUND,
    CREDIT_WALLET,
    DISMISS,
    DISMISS_WEBHOOK,
    FAIL_REFUND,
    REFUND,
    RETRY_JOB,
    WRITE_OFF_DEBT,
    WRITE_OFF_UNAPPLIED,
)
from ledgerhook.processor.money_movement.cases.case_types import (
    CaseAction,
    CaseType,
    UnappliedClass,
)
from ledgerhook.processor.money_movement.inbox.lost_payments import dismiss_lost_payment
from ledgerhook.processor.money_movement.inbox.rows import QUEUE as WEBHOOKS
from ledgerhook.processor.money_movement.records.payments import CHARGES, CONFIRMATIONS
from ledgerhook.processor.money_movement.refunds.rows import QUEUE as REFUNDS

# A case type whose amount is unapplied, owed or reserved has no `dismiss` action, except
# `payment_lost`, whose `dismiss` reverses its postings.
CORE_CASE_TYPES = (
    *(
        CaseType(name, (REFUND, CREDIT_WALLET, WRITE_OFF_UNAPPLIED))
        for name in get_args(UnappliedClass)
    ),
    CaseType("customer_debt", (COLLECT_DEBT, WRITE_OFF_DEBT)),
    CaseType("manual_refund", (CONFIRM_REFUND, FAIL_REFUND)),
    CaseType("refund_failed", (REFUND, CREDIT_WALLET, DISMISS)),
    CaseType(
        "refund_unresolved",
        (RETRY_JOB, CONFIRM_REFUND, FAIL_REFUND),
        queue=REFUNDS,
        summary_template="Check the outcome of a refund of {amount} at {provider}",
    ),
    CaseType(
        "webhook_parked",
        (RETRY_JOB, DISMISS_WEBHOOK),
        queue=WEBHOOKS,
        summary_template="A webhook from {provider} could not be processed",
    ),
    CaseType(
        "charge_unresolved",
        (RETRY_JOB, DISMISS),
        queue=CHARGES,
        summary_template="Check the outcome of a charge of {amount} at {provider}",
    ),
    CaseType(
        "notification_unconfirmed",
        (RETRY_JOB, DISMISS),
        queue=CONFIRMATIONS,
        summary_template="{provider} has not confirmed its notification for a payment of {amount}",
    ),
    CaseType("payment_lost", (CaseAction("dismiss", dismiss_lost_payment),)),
    CaseType("refund_omitted", (DISMISS,)),
    CaseType("provider_balance_insufficient", (DISMISS,)),
    CaseType("restore_review", (DISMISS,)),
    CaseType("payments_unmatched", (DISMISS,)),
    CaseType("additional_capture", (DISMISS,)),
    CaseType("duplicate", (DISMISS,)),
    CaseType("dispute", (DISMISS,)),
    CaseType("loss", (DISMISS,)),
    CaseType("fund_shortfall", (DISMISS,)),
    CaseType("verify_failed", (DISMISS,)),
)
