"""A dispute in progress blocks payouts from the wallet that its payment funded."""

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.disputes.rows import Dispute
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.order_totals import is_topup_payment
from ledgerhook.processor.money_movement.wallets.payouts import Payout

_ACTIVE_DISPUTES = Index(
    Dispute,
    "customer_id",
    where="status IN ('inquiry', 'open')",
    predicate=lambda dispute: dispute.status in ("inquiry", "open"),
)


def reject_disputed_payout(uow: UnitOfWork, payout: Payout) -> None:
    disputes = uow.find_rows(_ACTIVE_DISPUTES, payout.customer_id)
    uow.prefetch_keys(Payment, (dispute.payment_id for dispute in disputes))
    uow.prefetch_keys(Order, (dispute.order_id for dispute in disputes))
    for dispute in disputes:
        if dispute.payment_id == payout.refunded_payment_id:
            continue  # refunding a payment is how its inquiry is settled
        payment = uow.require_row(Payment, dispute.payment_id)
        order = uow.require_row(Order, dispute.order_id)
        if payment.credited_minor or is_topup_payment(order, payment):
            detail = f"The payment {payment.id}, which funded the wallet, is being disputed."
            raise ConflictError("dispute_in_progress", detail, dispute_id=dispute.id)
