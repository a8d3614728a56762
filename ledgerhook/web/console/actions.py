"""Operator actions: each button's route, form inputs and description."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ledgerhook.processor.infrastructure.api.routing import ROUTES


@dataclass(frozen=True)
class Input:
    name: str
    label: str
    input_type: Literal["text", "amount", "count", "choice", "checkbox", "hidden"] = "text"
    required: bool = True
    choices: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Action:
    route: str
    label: str
    effect: str
    """Shown in the confirmation dialog. If empty, the button submits immediately."""
    success_message: str
    inputs: tuple[Input, ...] = ()
    fixed_fields: Mapping[str, Any] = field(default_factory=dict)
    is_destructive: bool = False
    result_template: str | None = None
    """The template that renders the response, for a read-only action."""

    @property
    def path_fields(self) -> list[str]:
        return list(ROUTES[self.route].path_model.model_fields)


_AMOUNT_INPUT = Input("amount_minor", "Amount", "amount")
_CURRENCY_INPUT = Input("currency", "Currency")
_REASON_INPUT = Input("reason", "Reason")
_OPTIONAL_REASON_INPUT = Input("reason", "Reason", required=False)
_DESTINATIONS = {"provider": "The way it was paid", "wallet": "The customer's wallet"}
_REFUND_INPUTS = (
    _AMOUNT_INPUT,
    Input("destination", "Send it to", "choice", choices=_DESTINATIONS),
    _REASON_INPUT,
)
_ALLOCATION_MODES = {"even": "Evenly among all members", "random": "Among members drawn by lot"}
_EXPENSE_INPUTS = (
    _AMOUNT_INPUT,
    _REASON_INPUT,
    Input("mode", "Share it", "choice", choices=_ALLOCATION_MODES),
    Input("member_count", "Members to draw, if by lot", "count", required=False),
    Input("force", "Even if the treasury does not cover it", "checkbox", required=False),
)


def _build_case_action(
    action: str, label: str, effect: str, success_message: str, *, is_destructive: bool = False
) -> Action:
    note = Input("note", "Note", required=is_destructive or action == "dismiss")
    return Action(
        "resolve_case", label, effect, success_message, (note,), {"action": action}, is_destructive
    )


ACTIONS = {
    "case_refund": _build_case_action(
        "refund",
        "Refund",
        "Sends the money back the way it was paid.",
        "Refund requested. Unapplied money stays in its case until it has left.",
    ),
    "case_credit_wallet": _build_case_action(
        "credit_wallet",
        "Credit to wallet",
        "Puts the money into the customer's wallet. It does not pay the order.",
        "The wallet was credited.",
    ),
    "case_write_off": _build_case_action(
        "write_off",
        "Write off",
        "Unapplied money is kept and a debt is forgiven. The customer is sent nothing.",
        "Written off.",
        is_destructive=True,
    ),
    "case_collect": _build_case_action(
        "collect", "Collect", "Takes the debt from the customer's wallet.", "Collected."
    ),
    "case_confirm_refund": _build_case_action(
        "confirm_refund",
        "It was paid",
        "Books the refund as paid, on your word. No money is sent.",
        "The refund is booked as paid.",
        is_destructive=True,
    ),
    "case_fail_refund": _build_case_action(
        "fail_refund",
        "It was not paid",
        "Makes the amount refundable again. If it was paid after all, it could be paid twice.",
        "The refund is marked as failed.",
        is_destructive=True,
    ),
    "case_retry": _build_case_action(
        "retry", "Retry", "Starts the failed work again.", "Started again."
    ),
    "case_dismiss": _build_case_action(
        "dismiss", "Dismiss", "Closes the case. No money moves.", "Dismissed."
    ),
    "refund": Action(
        "refund_payment",
        "Refund",
        "Reserves the amount now, and a worker sends it. Once sent, it cannot be cancelled.",
        "Refund requested.",
        _REFUND_INPUTS,
        is_destructive=True,
    ),
    "refund_order": Action(
        "refund_order",
        "Refund order",
        "Returns each part to its source: first the provider's, then the wallet's.",
        "Refund requested.",
        _REFUND_INPUTS,
        is_destructive=True,
    ),
    "cancel_refund": Action(
        "cancel_refund",
        "Cancel refund",
        "Stops a refund that has not been sent, and makes its amount refundable again.",
        "The refund is cancelled.",
        (_REASON_INPUT,),
        is_destructive=True,
    ),
    "retry_refund": Action(
        "retry_refund",
        "Retry refund",
        "Sends the same amount again, in a refund that replaces this one.",
        "Refund requested.",
        (_REASON_INPUT,),
    ),
    "cancel_order": Action(
        "cancel_order",
        "Cancel order",
        "Closes the unpaid order and frees its wallet part.",
        "The order is cancelled.",
        is_destructive=True,
    ),
    "reconcile": Action(
        "reconcile_payment", "Reconcile", "", "The provider was asked, and its answer applied."
    ),
    "approve": Action(
        "approve_payment",
        "Approve",
        "Books what really arrived. Only the exact amount pays an order; another opens a case.",
        "The payment is booked.",
        (_AMOUNT_INPUT, _CURRENCY_INPUT, _OPTIONAL_REASON_INPUT),
    ),
    "reject": Action(
        "reject_payment",
        "Reject",
        "Says that the money did not arrive. This payment can then no longer be approved.",
        "The payment is rejected.",
        (_REASON_INPUT,),
        is_destructive=True,
    ),
    "pay_withdrawal": Action(
        "pay_withdrawal",
        "Mark as paid",
        "Books that you have sent the money. Ledgerhook does not send it.",
        "The withdrawal is booked as paid.",
        (
            _OPTIONAL_REASON_INPUT,
            Input("force", "Skip the checks: it is already sent", "checkbox", required=False),
        ),
    ),
    "reject_withdrawal": Action(
        "reject_withdrawal",
        "Reject",
        "Returns the amount to the customer's wallet.",
        "The withdrawal is rejected.",
        (_OPTIONAL_REASON_INPUT,),
        is_destructive=True,
    ),
    "replay": Action("replay_webhook", "Replay", "", "The webhook is queued to be read again."),
    "redeliver": Action(
        "redeliver_event",
        "Redeliver",
        "",
        "The event is queued for delivery.",
        (Input("endpoint", "Endpoint", "hidden"),),
    ),
    "redeliver_all": Action(
        "redeliver_to_endpoint", "Redeliver all", "", "Its outstanding deliveries start afresh."
    ),
    "retry_fulfillment": Action("retry_fulfillment", "Retry", "", "The fulfillment is queued."),
    "start_maintenance": Action(
        "set_maintenance",
        "Start maintenance",
        "Refuses new orders and holds fulfillment. Payments still settle and refunds still run.",
        "Maintenance mode is on.",
        (_OPTIONAL_REASON_INPUT,),
        {"enabled": True},
        is_destructive=True,
    ),
    "end_maintenance": Action(
        "set_maintenance", "End maintenance", "", "Maintenance mode is off.", (), {"enabled": False}
    ),
    "pause": Action(
        "pause_provider",
        "Pause",
        "Holds this provider's refunds and off-session charges. Its webhooks still settle.",
        "The provider is paused.",
        (_OPTIONAL_REASON_INPUT,),
        is_destructive=True,
    ),
    "resume": Action(
        "resume_provider",
        "Resume",
        "Sends the refunds and charges that were held.",
        "The provider is running again.",
        (_OPTIONAL_REASON_INPUT,),
    ),
    "adjust_wallet": Action(
        "adjust_wallet",
        "Adjust wallet",
        "Adds credit, or with a minus sign takes it away.",
        "The wallet was adjusted.",
        (
            _AMOUNT_INPUT,
            _CURRENCY_INPUT,
            _REASON_INPUT,
            Input("cash", "Cash, which can be withdrawn", "checkbox", False),
        ),
    ),
    "extend_subscription": Action(
        "extend_entitlement",
        "Extend",
        "Adds days to the subscription, free of charge.",
        "The subscription was extended.",
        (Input("days", "Days", "count"), _REASON_INPUT),
    ),
    "end_subscription": Action(
        "end_entitlement",
        "End",
        "Ends the subscription now. Nothing is refunded.",
        "The subscription has ended.",
        (_REASON_INPUT,),
        is_destructive=True,
    ),
    "preview_expense": Action(
        "preview_expense",
        "Preview an expense",
        "You will see each member's share before anything is posted.",
        "",
        _EXPENSE_INPUTS,
        result_template="expense",
    ),
    "spend": Action(
        "create_expense",
        "Post the expense",
        "",
        "The expense is posted.",
        (*_EXPENSE_INPUTS, Input("seed", "Seed", "hidden", required=False)),
    ),
    "correct_expense": Action(
        "correct_expense",
        "Correct",
        "Undoes the whole expense and gives every member back their share.",
        "The expense is corrected.",
        (_REASON_INPUT,),
        is_destructive=True,
    ),
}
