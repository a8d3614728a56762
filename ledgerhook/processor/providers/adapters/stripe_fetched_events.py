"""Objects from Stripe's API, wrapped as the equivalent webhook events."""

import msgspec

from ledgerhook.processor.providers.adapter import IncomingEvent
from ledgerhook.processor.providers.calls import decode_fragment

_INTENT_EVENTS = {
    "succeeded": "payment_intent.succeeded",
    "requires_capture": "payment_intent.amount_capturable_updated",
    "canceled": "payment_intent.canceled",
}


class _BalanceTransaction(msgspec.Struct):
    fee: object = None
    currency: object = None


class _Charge(msgspec.Struct):
    balance_transaction: str | _BalanceTransaction | None = None


class ObjectState(msgspec.Struct):
    """The fields of any Stripe object that determine its equivalent event type."""

    id: str
    object: str
    status: str | None = None
    payment_intent: str | None = None
    last_payment_error: msgspec.Raw = msgspec.Raw(b"null")
    latest_charge: str | _Charge | None = None
    captured: bool = False
    balance_transactions: list[_BalanceTransaction] = []

    @property
    def event_type(self) -> str | None:
        match self.object, self.status:
            case "payment_intent", "requires_payment_method":
                is_declined = bytes(self.last_payment_error) != b"null"
                return "payment_intent.payment_failed" if is_declined else None
            case "payment_intent", str(status):
                return _INTENT_EVENTS.get(status)
            case "charge", "succeeded":
                return "charge.captured" if self.captured else "charge.succeeded"
            case "checkout.session", "expired":
                return "checkout.session.expired"
            case "refund", _:
                return "refund.updated"
            case "dispute", _:
                return "charge.dispute.updated"
        return None

    @property
    def fee_summary(self) -> str:
        """The number and the fees of the balance transactions, for the event id."""
        transactions, charge = self.balance_transactions, self.latest_charge
        if isinstance(charge, _Charge) and isinstance(
            charge.balance_transaction, _BalanceTransaction
        ):
            transactions = [charge.balance_transaction]
        fees = (f"{transaction.fee}{transaction.currency}" for transaction in transactions)
        return ":".join([str(len(transactions)), *fees])


class FetchedObject(msgspec.Struct):
    state: ObjectState
    events: list[IncomingEvent]


def wrap_fetched_object(document: msgspec.Raw, *, livemode: bool) -> FetchedObject:
    state = decode_fragment(document, ObjectState)
    if (event_type := state.event_type) is None:
        return FetchedObject(state, [])
    body = msgspec.json.encode(
        {"type": event_type, "livemode": livemode, "data": {"object": document}}
    )
    event_id = f"fetched:{event_type}:{state.id}:{state.status}:{state.fee_summary}"
    return FetchedObject(state, [IncomingEvent(event_id, event_type, body)])
