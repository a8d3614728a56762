"""Lists all routes, queues, tasks and listeners, in execution order. Imports register nothing."""

from collections.abc import Callable
from functools import cache

from ledgerhook.processor.accounting import corrections
from ledgerhook.processor.commerce import (
    carts,
    catalog,
    checkout_sessions,
    promotions,
    quotes,
    referrals,
    suspension,
)
from ledgerhook.processor.commerce.addons import (
    Addon,
    cancel_unpaid_addons,
    require_addon_subscription,
)
from ledgerhook.processor.commerce.carts import (
    CART_EVENTS,
    CART_QUEUE,
    enqueue_cart_purchase,
    process_due_carts,
)
from ledgerhook.processor.commerce.checkout_sessions import (
    CHECKOUT_SESSION_EVENTS,
    expire_checkout_sessions,
)
from ledgerhook.processor.commerce.codes import issuance as code_issuance
from ledgerhook.processor.commerce.codes import redemption as code_redemption
from ledgerhook.processor.commerce.codes.issuance import Gift
from ledgerhook.processor.commerce.codes.rows import ACCESS_CODE_EVENTS
from ledgerhook.processor.commerce.entitlements import limits
from ledgerhook.processor.commerce.entitlements import routes as entitlement_routes
from ledgerhook.processor.commerce.entitlements.changes import entitlement_truncated
from ledgerhook.processor.commerce.entitlements.expiry import expire_entitlements
from ledgerhook.processor.commerce.entitlements.models import ENTITLEMENT_EVENTS
from ledgerhook.processor.commerce.entitlements.operations import (
    Extension,
    Purchase,
    Renewal,
    require_subscription_slot,
)
from ledgerhook.processor.commerce.entitlements.plan_changes import (
    Downgrade,
    Upgrade,
    require_no_other_plan_change,
)
from ledgerhook.processor.commerce.entitlements.trade_in import (
    release_trade_in,
    require_trade_in_discount,
    reserve_trade_in,
)
from ledgerhook.processor.commerce.funds import reports as fund_reports
from ledgerhook.processor.commerce.funds import routes as fund_routes
from ledgerhook.processor.commerce.funds.contributions import (
    adjust_fund_contribution,
    post_fund_contribution,
    validate_fund_share,
)
from ledgerhook.processor.commerce.funds.expenses import FUND_EVENTS
from ledgerhook.processor.commerce.funds.members import write_allocations
from ledgerhook.processor.commerce.promotions import apply_promotion, require_promotion_redemption
from ledgerhook.processor.commerce.referral_rewards import (
    grant_referral_rewards,
    sync_rewards_with_reversal,
    sync_rewards_with_withdrawal,
)
from ledgerhook.processor.commerce.referrals import (
    REFERRAL_EVENTS,
    Referral,
    prefetch_referrals,
    prefetch_referrers,
)
from ledgerhook.processor.commerce.renewals import routes as renewal_routes
from ledgerhook.processor.commerce.renewals.cycle import (
    record_renewal_charge_result,
    record_renewal_success,
    reject_unconsented_charge,
    renew_subscriptions,
    retry_renewals_with_method,
    stop_renewal_with_entitlement,
    stop_renewals_without_consent,
)
from ledgerhook.processor.commerce.renewals.rows import RENEWAL_EVENTS
from ledgerhook.processor.commerce.suspension import CUSTOMER_EVENTS, reject_suspended_payout
from ledgerhook.processor.commerce.trials import Trial
from ledgerhook.processor.infrastructure import maintenance_tasks
from ledgerhook.processor.infrastructure.access.sessions import purge_sessions
from ledgerhook.processor.infrastructure.api import routing
from ledgerhook.processor.infrastructure.api.routing import collect_routes
from ledgerhook.processor.infrastructure.db import batch_loader
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.maintenance_tasks import MAINTENANCE_QUEUE
from ledgerhook.processor.infrastructure.outbox import (
    delivery_routes,
    endpoint_routes,
    events,
    feed,
    notification_routes,
)
from ledgerhook.processor.infrastructure.outbox.deliveries import DELIVERY_QUEUE
from ledgerhook.processor.infrastructure.outbox.fan_out import (
    FAN_OUT_QUEUE,
    fan_out_to_lagging_consumers,
    schedule_fan_out,
)
from ledgerhook.processor.infrastructure.outbox.notifications import (
    NOTIFICATION_QUEUE,
    add_dead_letter_notification,
)
from ledgerhook.processor.infrastructure.outbox.retention import purge_outbox
from ledgerhook.processor.infrastructure.queues import queue
from ledgerhook.processor.infrastructure.queues.jobs import Job, resume_signalled_jobs
from ledgerhook.processor.infrastructure.queues.queue import job_dead_lettered
from ledgerhook.processor.ledger import routes as ledger_routes
from ledgerhook.processor.ledger.checkpoints import write_checkpoints
from ledgerhook.processor.ledger.posting import wallet_entry_posted
from ledgerhook.processor.money_movement.case_resolution import bulk_replay
from ledgerhook.processor.money_movement.case_resolution import policies as case_policies
from ledgerhook.processor.money_movement.case_resolution import routes as case_routes
from ledgerhook.processor.money_movement.case_resolution.dead_letters import open_dead_letter_case
from ledgerhook.processor.money_movement.case_resolution.definitions import CORE_CASE_TYPES
from ledgerhook.processor.money_movement.case_resolution.policies import apply_case_policy
from ledgerhook.processor.money_movement.cases import case_types
from ledgerhook.processor.money_movement.cases.lifecycle import CASE_EVENTS, case_opened
from ledgerhook.processor.money_movement.credit_revocation import (
    REWARD_DEBT_CASE_TYPE,
    offset_returned_credit,
)
from ledgerhook.processor.money_movement.disputes import routes as dispute_routes
from ledgerhook.processor.money_movement.disputes.payouts import reject_disputed_payout
from ledgerhook.processor.money_movement.disputes.postings import apply_dispute_update
from ledgerhook.processor.money_movement.disputes.rows import DISPUTE_EVENTS
from ledgerhook.processor.money_movement.fulfillment import routes as fulfillment_routes
from ledgerhook.processor.money_movement.fulfillment.dispatch import (
    FULFILLMENT_CASE_TYPES,
    FULFILLMENT_QUEUE,
    open_fulfillment_case,
)
from ledgerhook.processor.money_movement.fulfillment.outcomes import (
    cancel_reversed_fulfillment,
    prefetch_cancellation_inputs,
    resume_cancelled_fulfillment,
)
from ledgerhook.processor.money_movement.inbox import routes as inbox_routes
from ledgerhook.processor.money_movement.inbox import update_dispatch
from ledgerhook.processor.money_movement.inbox.rows import Webhook
from ledgerhook.processor.money_movement.inbox.webhook_queue import (
    WEBHOOK_QUEUE,
    prefetch_webhook_payments,
    prefetch_webhooks,
)
from ledgerhook.processor.money_movement.orders import operations, topup_limits
from ledgerhook.processor.money_movement.orders.customer_status import reject_suspended_payer
from ledgerhook.processor.money_movement.orders.expiry import expire_orders
from ledgerhook.processor.money_movement.orders.lifecycle import (
    ORDER_EVENTS,
    order_closed,
    order_created,
    order_pricing,
    order_reversal_changed,
    order_settled,
)
from ledgerhook.processor.money_movement.orders.operations import Goods, Topup, order_reopening
from ledgerhook.processor.money_movement.orders.topup_limits import enforce_topup_limits
from ledgerhook.processor.money_movement.payments import manual, method_routes
from ledgerhook.processor.money_movement.payments.backfill import poll_provider_event_lists
from ledgerhook.processor.money_movement.payments.charges import (
    CHARGE_QUEUE,
    charge_sending,
    resolve_charge_case,
)
from ledgerhook.processor.money_movement.payments.checkout_cancellation import (
    CHECKOUT_CANCELLATION_QUEUE,
    cancel_checkouts,
)
from ledgerhook.processor.money_movement.payments.methods import (
    consent_withdrawn,
    payment_method_saved,
)
from ledgerhook.processor.money_movement.payments.models import PAYMENT_EVENTS
from ledgerhook.processor.money_movement.payments.polls import (
    CONFIRMATION_QUEUE,
    POLL_QUEUE,
    enqueue_confirmation,
    start_polls,
)
from ledgerhook.processor.money_movement.payments.settlement import (
    apply_payment_update,
    apply_received_payment,
    payment_progressed,
)
from ledgerhook.processor.money_movement.records.orders import Fulfillment, Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refund_batches import routes as refund_batch_routes
from ledgerhook.processor.money_movement.refund_batches.batch_queue import REFUND_BATCH_QUEUE
from ledgerhook.processor.money_movement.refund_batches.models import REFUND_BATCH_EVENTS
from ledgerhook.processor.money_movement.refunds import routes as refund_routes
from ledgerhook.processor.money_movement.refunds.debts import reject_indebted_payout
from ledgerhook.processor.money_movement.refunds.matching import (
    apply_payment_reduction,
    apply_refund_update,
)
from ledgerhook.processor.money_movement.refunds.models import REFUND_EVENTS
from ledgerhook.processor.money_movement.refunds.order_totals import prefetch_payment_orders
from ledgerhook.processor.money_movement.refunds.prefetch import (
    prefetch_job_refunds,
    prefetch_open_refund_inputs,
)
from ledgerhook.processor.money_movement.refunds.refund_queue import REFUND_QUEUE
from ledgerhook.processor.money_movement.refunds.rows import Refund
from ledgerhook.processor.money_movement.routes import orders as order_routes
from ledgerhook.processor.money_movement.routes import payments as payment_routes
from ledgerhook.processor.money_movement.wallets import routes as wallet_routes
from ledgerhook.processor.money_movement.wallets.events import WALLET_EVENTS, emit_wallet_event
from ledgerhook.processor.money_movement.wallets.expiry import credit_written_off, expire_credits
from ledgerhook.processor.money_movement.wallets.payouts import payout_requested
from ledgerhook.processor.money_movement.withdrawals import routes as withdrawal_routes
from ledgerhook.processor.money_movement.withdrawals.lifecycle import (
    WITHDRAWAL_EVENTS,
    withdrawal_changed,
)
from ledgerhook.processor.operations import key_routes
from ledgerhook.processor.operations.installation import provider_pause
from ledgerhook.processor.operations.installation import routes as installation_routes
from ledgerhook.processor.operations.installation.heartbeat import purge_dead_workers
from ledgerhook.processor.operations.installation.restore_recovery import (
    recover_after_restore,
    review_after_restore,
)
from ledgerhook.processor.operations.maintenance.retention import (
    purge_stored_responses,
    purge_webhooks,
)
from ledgerhook.processor.operations.maintenance.verify_runs import (
    verify_all_rows,
    verify_recent_rows,
)
from ledgerhook.processor.operations.overview import activity, search
from ledgerhook.processor.operations.overview.activity import count_payments
from ledgerhook.processor.operations.tracing.contexts import purge_trace_contexts
from ledgerhook.processor.providers import capability_check
from ledgerhook.processor.providers import routes as provider_routes
from ledgerhook.processor.providers.updates import (
    DisputeUpdate,
    PaymentReceived,
    PaymentReduced,
    PaymentUpdate,
    ProviderUpdate,
    RefundUpdate,
    UnconfirmedUpdate,
)

ROUTES = collect_routes(
    key_routes,
    case_policies,
    case_routes,
    bulk_replay,
    carts,
    catalog,
    checkout_sessions,
    code_issuance,
    code_redemption,
    entitlement_routes,
    limits,
    promotions,
    quotes,
    referrals,
    renewal_routes,
    suspension,
    dispute_routes,
    fulfillment_routes,
    fund_reports,
    fund_routes,
    inbox_routes,
    provider_pause,
    installation_routes,
    corrections,
    ledger_routes,
    order_routes,
    delivery_routes,
    endpoint_routes,
    feed,
    notification_routes,
    activity,
    search,
    manual,
    method_routes,
    payment_routes,
    capability_check,
    provider_routes,
    refund_routes,
    refund_batch_routes,
    wallet_routes,
    topup_limits,
    withdrawal_routes,
)
QUEUES = (
    WEBHOOK_QUEUE,
    CHARGE_QUEUE,
    POLL_QUEUE,
    CONFIRMATION_QUEUE,
    CHECKOUT_CANCELLATION_QUEUE,
    REFUND_QUEUE,
    REFUND_BATCH_QUEUE,
    FULFILLMENT_QUEUE,
    FAN_OUT_QUEUE,
    DELIVERY_QUEUE,
    NOTIFICATION_QUEUE,
    CART_QUEUE,
    MAINTENANCE_QUEUE,
)
MAINTENANCE_TASKS = (
    recover_after_restore,
    review_after_restore,
    purge_sessions,
    process_due_carts,
    expire_checkout_sessions,
    expire_entitlements,
    renew_subscriptions,
    purge_dead_workers,
    write_checkpoints,
    expire_orders,
    fan_out_to_lagging_consumers,
    purge_outbox,
    count_payments,
    poll_provider_event_lists,
    start_polls,
    purge_webhooks,
    purge_stored_responses,
    purge_trace_contexts,
    verify_recent_rows,
    verify_all_rows,
    expire_credits,
)
OPERATIONS = (
    Goods,
    Topup,
    Purchase,
    Trial,
    Extension,
    Renewal,
    Upgrade,
    Downgrade,
    Addon,
    Gift,
)
CASE_TYPES = (*CORE_CASE_TYPES, *FULFILLMENT_CASE_TYPES, REWARD_DEBT_CASE_TYPE)
EVENT_GROUPS = (
    CASE_EVENTS,
    CART_EVENTS,
    CHECKOUT_SESSION_EVENTS,
    ACCESS_CODE_EVENTS,
    ENTITLEMENT_EVENTS,
    REFERRAL_EVENTS,
    RENEWAL_EVENTS,
    CUSTOMER_EVENTS,
    DISPUTE_EVENTS,
    FUND_EVENTS,
    ORDER_EVENTS,
    PAYMENT_EVENTS,
    REFUND_EVENTS,
    REFUND_BATCH_EVENTS,
    WALLET_EVENTS,
    WITHDRAWAL_EVENTS,
)
UPDATE_HANDLERS: dict[type[ProviderUpdate], Callable[..., None]] = {
    DisputeUpdate: apply_dispute_update,
    UnconfirmedUpdate: enqueue_confirmation,
    PaymentUpdate: apply_payment_update,
    PaymentReceived: apply_received_payment,
    RefundUpdate: apply_refund_update,
    PaymentReduced: apply_payment_reduction,
}
LOAD_HOOKS: dict[type[Row], tuple[Callable[..., None], ...]] = {
    Job: (prefetch_webhooks, prefetch_job_refunds),
    Webhook: (prefetch_webhook_payments,),
    Order: (prefetch_referrals,),
    Referral: (prefetch_referrers,),
    Payment: (prefetch_payment_orders,),
    Refund: (prefetch_open_refund_inputs,),
    Fulfillment: (prefetch_cancellation_inputs,),
}
AFTER_WRITE = (resume_signalled_jobs, schedule_fan_out, write_allocations)


def _register_listeners() -> None:
    order_pricing.set_listeners(apply_promotion, validate_fund_share, enforce_topup_limits)
    order_created.set_listeners(reserve_trade_in)
    order_settled.set_listeners(  # after the posting, the grant, the event and the fulfillment
        enqueue_cart_purchase,
        grant_referral_rewards,
        record_renewal_success,
        post_fund_contribution,
    )
    order_closed.set_listeners(release_trade_in, cancel_checkouts)
    order_reopening.set_listeners(
        require_addon_subscription,
        require_subscription_slot,
        require_no_other_plan_change,
        require_trade_in_discount,
        require_promotion_redemption,
    )
    order_reversal_changed.set_listeners(
        sync_rewards_with_reversal,
        cancel_reversed_fulfillment,
        resume_cancelled_fulfillment,
        adjust_fund_contribution,
    )
    charge_sending.set_listeners(reject_suspended_payer, reject_unconsented_charge)
    payment_progressed.set_listeners(record_renewal_charge_result, resolve_charge_case)
    payment_method_saved.set_listeners(retry_renewals_with_method)
    consent_withdrawn.set_listeners(stop_renewals_without_consent)
    wallet_entry_posted.set_listeners(emit_wallet_event)
    credit_written_off.set_listeners(offset_returned_credit)
    payout_requested.set_listeners(
        reject_indebted_payout, reject_suspended_payout, reject_disputed_payout
    )
    withdrawal_changed.set_listeners(sync_rewards_with_withdrawal)
    entitlement_truncated.set_listeners(cancel_unpaid_addons, stop_renewal_with_entitlement)
    case_opened.set_listeners(apply_case_policy)
    job_dead_lettered.set_listeners(
        open_dead_letter_case,
        open_fulfillment_case,
        add_dead_letter_notification,
    )


@cache
def register_features() -> None:
    """Populate every registry and hook. Repeated calls have no effect."""
    routing.ROUTES.set_items((route.name, route) for route in ROUTES)
    queue.QUEUES.set_items((definition.name, definition) for definition in QUEUES)
    maintenance_tasks.MAINTENANCE_TASKS.set_items((task.name, task) for task in MAINTENANCE_TASKS)
    operations.OPERATIONS.set_items((operation.name, operation()) for operation in OPERATIONS)
    case_types.CASE_TYPES.set_items((case_type.name, case_type) for case_type in CASE_TYPES)
    events.EVENT_TYPES.set_items(item for group in EVENT_GROUPS for item in group.items())
    update_dispatch.UPDATE_HANDLERS.set_items(UPDATE_HANDLERS.items())
    batch_loader.LOAD_HOOKS.set_items(LOAD_HOOKS.items())
    _register_listeners()
