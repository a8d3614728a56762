"""A seeded generator of commands: API calls, webhooks and jobs, on a few shared customers."""

import random
from functools import partial
from unittest.mock import patch

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.queues.queue import QUEUES, apply_outcome
from ledgerhook.processor.money_movement.orders.expiry import expire_order

REASON_FIELD = {"reason": "a test"}


def run_job(job_id, uow):
    if job := uow.get(Job, job_id):
        apply_outcome(uow, job, QUEUES[job.queue].handler(uow, job), is_after_call=False)


class Workload:
    def __init__(self, harness, stripe, seed):
        self.harness, self.stripe, self.random = harness, stripe, random.Random(seed)
        self.customer_ids = ["bob"]
        self.idempotency_key_count = 0

    async def configure_features(self):
        for path, body in {
            "/funds/club": {"currency": "EUR"},
            "/plans/basic": {"prices": {"EUR": 1000}, "period_days": 30},
            "/promotions/ten": {"percent_bps": 1000, "max_redemptions": 4, "max_per_customer": 2},
            "/referral-program": {"referrer_reward": {"EUR": 300}, "invitee_reward": {"EUR": 200}},
        }.items():
            await self.harness.put(path, body)

    async def prepare_every_classification(self):
        """Leave webhooks pending for each classification, as some are rare in random batches."""
        harness = self.harness
        await harness.credit_wallet(300)
        wallet_shortfall_order, late_order = [
            await harness.create_order(expires_in_seconds=60) for _ in range(2)
        ]
        cancelled_order, duplicate_order, underpaid_order, overpaid_order, usd_order = [
            await harness.create_order() for _ in range(5)
        ]
        await harness.post(f"/orders/{cancelled_order['id']}/cancel")
        harness.advance_clock(seconds=61)
        for order in (wallet_shortfall_order, late_order):
            await harness.db.commit_command(partial(expire_order, order_id=order["id"]))
        await harness.credit_wallet(-300)
        for order, paid_minor, currency in [
            (wallet_shortfall_order, 700, "EUR"),
            *(
                (order, 1000, "EUR")
                for order in (late_order, cancelled_order, duplicate_order, duplicate_order)
            ),
            (underpaid_order, 900, "EUR"),
            (overpaid_order, 1100, "EUR"),
            (usd_order, 1000, "USD"),
        ]:
            reference = self.stripe.create_direct_payment(paid_minor, currency).id
            due_minor = order["external_minor"]
            await harness.create_checkout(
                order, provider_reference=reference, amount_minor=due_minor
            )

    async def generate_batch(self, request_count):
        """Return uncommitted commands, in random order, that refer to the committed rows."""
        self.customer_ids = [*self.customer_ids[-2:], f"c{self.idempotency_key_count}"]
        await self.harness.drain_queues("refunds")
        self.orders = await self.harness.execute_sql(
            "SELECT * FROM orders WHERE customer_id <> 'ann' ORDER BY id DESC LIMIT 12"
        )
        self.payments = await self.harness.execute_sql(
            "SELECT * FROM payment_intents WHERE status = 'succeeded' ORDER BY id DESC LIMIT 8"
        )
        self.cases = await self.harness.execute_sql(
            "SELECT id FROM cases WHERE status = 'open' ORDER BY id"
        )
        referral = {"customer_id": self.customer_ids[-1], "referrer_id": self.customer_ids[0]}
        requests = [("POST", "/referrals", referral)] if self.random.random() < 0.6 else []
        requests += [self.generate_order() for _ in range(request_count // 3)]
        requests += [self.generate_wallet_request() for _ in range(request_count // 4)]
        requests += self.generate_payments()
        requests += self.generate_reversals()
        commands = []
        for request in requests:
            commands += await self.capture_commands(*request)
        open_orders = [order for order in self.orders if order["state"] == "pending"]
        commands += [partial(expire_order, order_id=order["id"]) for order in open_orders[:3]]
        commands += await self.generate_jobs()
        self.random.shuffle(commands)
        return commands

    async def capture_commands(self, method, path, body):
        """Call a route and return its command without running it, twice for a client's retry."""
        commands = []

        async def capture_write(command, **_options):
            commands.append(command)
            raise UnavailableError("captured", "The test runs this command later.")

        self.idempotency_key_count += 1
        key = str(self.idempotency_key_count)
        with patch.object(self.harness.db, "commit_command", capture_write):
            await self.harness.call_api(
                method, path, body, expected_status=503, idempotency_key=key
            )
        return commands * (2 if self.random.random() < 0.1 else 1)

    async def generate_jobs(self):
        await self.harness.post_webhooks(*self.stripe.take_deliveries())
        jobs = await self.harness.execute_sql(
            "SELECT id FROM jobs WHERE queue IN ('webhooks', 'carts') "
            "AND due_at IS NOT NULL ORDER BY id"
        )
        # The jobs that are left for a later batch arrive out of order.
        return [partial(run_job, job["id"]) for job in jobs if self.random.random() < 0.8]

    def generate_order(self):
        choose_item = self.random.choice
        goods_body = {"operation": "goods", "subtotal_minor": choose_item([400, 1000, 2500])}
        body = choose_item(
            [
                goods_body,
                goods_body | {"promo_code": "ten"},
                goods_body | {"use_wallet": False, "expires_in_seconds": 60},
                goods_body | {"use_wallet": False, "fund": {"name": "club", "amount_minor": 300}},
                goods_body | {"operation": "topup"},
                {"operation": choose_item(["purchase", "renewal"]), "plan": "basic"},
            ]
        )
        return (
            "POST",
            "/orders",
            body | {"customer_id": choose_item(self.customer_ids), "currency": "EUR"},
        )

    def generate_wallet_request(self):
        choose_item = self.random.choice
        customer_path = f"/customers/{choose_item(self.customer_ids)}"
        amount_fields = {"currency": "EUR", "amount_minor": choose_item([100, 300, 700])}
        cart = {"operation": "goods", "currency": "EUR", "subtotal_minor": 900}
        expense = {"amount_minor": 100, "mode": "even"} | REASON_FIELD
        return choose_item(
            [
                ("POST", f"{customer_path}/wallet-adjustments", amount_fields | REASON_FIELD),
                (
                    "POST",
                    f"{customer_path}/wallet-adjustments",
                    amount_fields | REASON_FIELD | {"cash": True},
                ),
                (
                    "POST",
                    f"{customer_path}/wallet-adjustments",
                    amount_fields | REASON_FIELD | {"amount_minor": -200},
                ),
                ("POST", f"{customer_path}/withdrawals", amount_fields),
                ("PUT", f"{customer_path}/cart", cart),
                (
                    "PUT",
                    f"{customer_path}/suspension",
                    REASON_FIELD | {"suspended": self.random.random() < 0.2},
                ),
                ("POST", "/funds/club/expenses", expense),
            ]
        )

    def generate_payments(self):
        """Pay orders in any state at the provider: exact, underpaid, overpaid or in USD."""
        for order in self.orders:
            path, due_minor = f"/orders/{order['id']}", order["external_minor"]
            if self.random.random() < 0.1:
                yield "POST", f"{path}/cancel", {}
            if due_minor and self.random.random() < (0.05 if order["paid_at"] else 0.5):
                paid_minor = max(1, due_minor + self.random.choice([0, 0, 0, 0, 0, -50, 50]))
                currency = "USD" if self.random.random() < 0.1 else "EUR"
                reference = self.stripe.create_direct_payment(paid_minor, currency).id
                reference_fields = {"provider_reference": reference, "amount_minor": due_minor}
                yield "POST", f"{path}/payments", reference_fields | {"provider": "stripe"}

    def generate_reversals(self):
        """Refund, dispute and resolve, through the API and at the provider."""
        choose_item, stripe = self.random.choice, self.stripe
        for payment in self.random.sample(self.payments, min(3, len(self.payments))):
            provider_payment = stripe.payments[payment["provider_reference"]]
            refund = REASON_FIELD | {
                "amount_minor": choose_item([None, 100, 300]),
                "destination": choose_item(["provider", "wallet"]),
            }
            match choose_item(["payment", "order", "dashboard", "dispute"]):
                case "payment":
                    yield "POST", f"/payments/{payment['id']}/refunds", refund
                    yield "POST", f"/payments/{payment['id']}/refunds", refund
                case "order":
                    yield "POST", f"/orders/{payment['order_id']}/refunds", refund
                case "dashboard" if provider_payment.held_minor > 0:
                    dashboard_refund = stripe.create_dashboard_refund(
                        provider_payment.id, min(200, provider_payment.held_minor)
                    )
                    if self.random.random() < 0.3:
                        stripe.fail_refund(dashboard_refund.id)
                case "dispute" if provider_payment.held_minor > 0 and not provider_payment.disputes:
                    dispute_id = stripe.open_dispute(
                        provider_payment.id, provider_payment.held_minor
                    ).id
                    stripe.withdraw_dispute_funds(dispute_id)
                    choose_item([stripe.win_dispute, stripe.lose_dispute])(dispute_id)
        for case in self.random.sample(self.cases, min(2, len(self.cases))):
            body = {"action": choose_item(["refund", "credit_wallet", "dismiss"]), "note": "a test"}
            yield "POST", f"/cases/{case['id']}/resolve", body
