"""Plan purchases with a promotion settle, each rewarding both sides of a referral."""

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.run import CUSTOMER_COUNT, PLAIN_EVENT_COUNT
from bench.harness.settlement import create_orders, run_warm_up, settle_payments
from bench.harness.support import assert_equal

PRICE_MINOR, PAID_MINOR, REWARD_MINOR = 1000, 900, 200
PURCHASE_FIELDS = {
    "operation": "purchase",
    "subtotal_minor": None,
    "plan": "pro",
    "promo_code": "TEN",
}


def measure_scenario(run):
    plain_baseline, payment_count = run.plain_baseline, run.scale_count(PLAIN_EVENT_COUNT)
    payments = [
        stripe.Payment(number, f"invitee-{number}", PAID_MINOR) for number in range(payment_count)
    ]
    referrals = [
        {
            "customer_id": payment.customer_id,
            "referrer_id": f"referrer-{number % run.scale_count(CUSTOMER_COUNT)}",
        }
        for number, payment in enumerate(payments)
    ]
    reward = {stripe.CURRENCY: REWARD_MINOR}
    with run_installation() as app:
        plan = {"prices": {stripe.CURRENCY: PRICE_MINOR}, "period_days": 30, "limits": {"seats": 5}}
        app.call_api("PUT", "/plans/pro", plan)
        app.call_api(
            "PUT", "/promotions/TEN", {"percent_bps": 1000, "max_redemptions": payment_count}
        )
        app.call_api(
            "PUT", "/referral-program", {"referrer_reward": reward, "invitee_reward": reward}
        )
        app.send_requests(
            [app.build_request("POST", "/referrals", referral) for referral in referrals]
        )
        run_warm_up(app, run)
        settlement = settle_payments(app, create_orders(app, payments, **PURCHASE_FIELDS))
        assert_equal(
            "subscriptions", app.execute_sql("SELECT count(*) FROM entitlements"), payment_count
        )
        assert_equal(
            "rewards", app.get_balance_minor("customer_wallet"), 2 * REWARD_MINOR * payment_count
        )
    yield Measurement(
        "settled", settlement.rate_per_second, "/s", baseline=plain_baseline, minimum=0.6
    )
    yield from settlement.usage.get_cpu_measurements(payment_count)
