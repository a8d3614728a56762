"""Random actions of two customers, through the admin API and the Stripe fake."""

import random
import uuid
from datetime import timedelta
from functools import partial

from ledgerhook.processor.commerce.imports.items import Subscription, import_item
from tests.commerce.support import adopt_payment, issue_access_code, put_plan
from tests.commerce.value.model import (
    ADDONS,
    PLANS,
    PROMOTION_PERCENT,
    REWARD_MINOR,
    Model,
    Order,
    calculate_list_value,
    calculate_unused_value,
)

INVITEE, REFERRER = CUSTOMERS = ("ann", "bob")
OPTIONAL_FEATURES = ("promotions", "partial_amounts", "wallet", "referral", "import", "gifts")
"""Each sequence enables about half. Without the first two, the model's bounds are exact."""


class Simulation:
    def __init__(self, harness, stripe, seed):
        self.harness, self.stripe, self.random = harness, stripe, random.Random(seed)
        self.model, self.trace, self.scheduled_actions = Model(), [], []
        self.features = {name for name in OPTIONAL_FEATURES if self.random.random() < 0.5}
        self.action_weights = {
            self.buy_period: 1,
            self.change_plan: 6,
            self.buy_addon: 1,
            self.pay_pending_order: 4,
            self.refund_order: 2,
            self.refund_at_provider: 1,
            self.finish_refund: 2,
            self.open_dispute: 3,
            self.decide_dispute: 3,
            self.advance_time: self.random.choice((0, 1, 3)),
        }
        if "gifts" in self.features:
            self.action_weights |= {self.buy_gift: 1, self.redeem_gift: 2, self.redeem_free_code: 1}
        if "wallet" in self.features:
            self.action_weights |= {self.top_up: 4, self.grant_credit: 2, self.withdraw_cash: 3}

    async def set_up(self):
        harness = self.harness
        for code, (price_minor, period_days) in PLANS.items():
            await put_plan(harness, code, price_minor, period_days=period_days)
        for code, (price_minor, period_days) in ADDONS.items():
            addon = {"prices": {"EUR": price_minor}, "period_days": period_days}
            await harness.put(f"/addons/{code}", addon | {"proration": "seconds"})
        await harness.put("/promotions/SALE", {"percent_bps": PROMOTION_PERCENT * 100})
        if "referral" in self.features:
            reward = {"EUR": REWARD_MINOR}
            program = {"referrer_reward": reward, "invitee_reward": reward}
            await harness.put("/referral-program", program)
            await harness.post("/referrals", {"customer_id": INVITEE, "referrer_id": REFERRER})
        if "import" in self.features:
            duration = timedelta(days=self.random.randint(10, 120))
            item = Subscription(INVITEE, "basic", None, harness.db.clock() + duration)
            await harness.db.commit_command(partial(import_item, item))
            self.model.free_minor += calculate_list_value("basic", duration)
        else:
            await self.create_order(INVITEE, "purchase", plan="basic")

    async def run_step(self):
        """Run one random action that applies to the current state, and process its webhooks."""
        trace_length = len(self.trace)
        while len(self.trace) == trace_length:
            actions = self.scheduled_actions or self.random.choices(
                *zip(*self.action_weights.items(), strict=True)
            )
            action = actions.pop(0)
            await action(INVITEE if self.random.random() < 0.85 else REFERRER)
        await self.harness.drain_queues("refunds")
        await self.deliver_webhooks(*self.stripe.take_deliveries())
        self.model.record_reversals()

    async def deliver_webhooks(self, *deliveries):
        for delivery in deliveries:
            await self.harness.post_webhooks(delivery)
            await self.harness.drain_queues("webhooks")

    async def try_request(self, path, body=None):
        """POST `body`. Return the response, or `None` if it is refused for a business reason."""
        headers = {
            "Authorization": f"Bearer {self.harness.api_key}",
            "Idempotency-Key": uuid.uuid4().hex,
        }
        url = f"{self.harness.url}/v1/admin{path}"
        async with self.harness.http.post(url, json=body or {}, headers=headers) as response:
            document = await response.json(content_type=None)
        if response.ok:
            self.trace.append((path, body, document.get("id")))
            return document
        assert response.status in (409, 422), (document, self.trace)
        assert document["code"] != "invalid_request", document
        return None

    def choose_item(self, items):
        """Return a random item, preferring recent ones, or `None` if there is none."""
        items = list(items)
        return self.random.choice(items + items[-3:] * 2) if items else None

    def choose_amount(self, max_minor):
        is_partial = "partial_amounts" in self.features and self.random.random() < 0.5
        return self.random.randint(1, max_minor) if is_partial else max_minor

    async def list_spans(self):
        entitlements = await self.harness.list_resources("/entitlements")
        return [span for row in entitlements for span in row["periods"] + row["addons"]]

    async def list_unclaimed_gifts(self):
        if "gifts" not in self.features:
            return []
        codes = await self.harness.list_resources("/access-codes?status=unclaimed")
        order_ids = {code["order_id"] for code in codes}
        return [order for order in self.model.orders if order.id in order_ids]

    # Orders

    async def create_order(self, customer_id, operation, **fields):
        if operation != "topup" and "promotions" in self.features and self.random.random() < 0.4:
            fields["promo_code"] = "SALE"
        fields["expires_in_seconds"] = self.random.choice((3600, 20 * 86400))
        body = {"customer_id": customer_id, "operation": operation, "currency": "EUR"} | fields
        if not (document := await self.try_request("/orders", body)):
            return None
        amounts = document["wallet_minor"], document["external_minor"]
        order = Order(
            document["id"],
            customer_id,
            operation,
            document["plan"],
            *amounts,
            has_promotion="promo_code" in body,
            is_immediate_change=body.get("apply") == "now",
        )
        self.model.orders.append(order)
        self.trace.append(("priced", *amounts))
        if not order.external_minor:
            await self.record_payment(order)
            return order
        _, deliveries = await adopt_payment(self.harness, self.stripe, document)
        self.stripe.take_deliveries()
        order.payment, order.pending_webhook = self.stripe.payments[deliveries.id], deliveries[0]
        if self.random.random() < (0.3 if order.is_immediate_change else 0.85):
            await self.pay_order(order)
        return order

    async def pay_order(self, order):
        await self.deliver_webhooks(order.pending_webhook)
        order.pending_webhook = None
        document = await self.harness.get(f"/orders/{order.id}")
        self.trace.append(("paid", order.id, document["state"]))
        if document["paid_at"] is None:
            cases = await self.harness.list_resources("/cases?status=open&limit=500")
            assert (order.id, order.external_minor) in [
                (case["order_id"], case["amount_minor"]) for case in cases
            ]
        else:
            await self.record_payment(order)

    async def record_payment(self, order):
        self.model.record_payment(order)
        if order.is_immediate_change:
            entitlements = await self.harness.list_resources("/entitlements")
            (periods,) = (
                row["periods"]
                for row in entitlements
                if order.id in [period["order_id"] for period in row["periods"]]
            )
            plans = {period["code"] for period in periods if period["source"] != "code"}
            assert plans == {order.plan}, "purchased or imported time was not converted"
        if "referral" in self.features and self.model.rewarded_order is None:
            (referral,) = await self.harness.list_resources("/referrals")
            if referral["status"] == "rewarded":
                self.model.rewarded_order = order

    async def pay_pending_order(self, _customer_id):
        if order := self.choose_item(order for order in self.model.orders if order.pending_webhook):
            await self.pay_order(order)

    def choose_plan(self):
        return self.random.choice(list(PLANS))

    async def buy_period(self, customer_id):
        if not await self.create_order(customer_id, "purchase", plan=self.choose_plan()):
            await self.create_order(customer_id, "extension")

    async def change_plan(self, customer_id):
        apply = "now" if self.random.random() < 0.8 else "at_expiry"
        # Only an order that costs more than the unused time can stay unpaid.
        unused_minor = calculate_unused_value(await self.list_spans(), self.harness.db.clock())
        plan = next((code for code, (price, _) in PLANS.items() if price > unused_minor + 1), None)
        if plan is None or self.random.random() < 0.3:
            plan = self.choose_plan()
        order = await self.create_order(customer_id, "upgrade", plan=plan, apply=apply)
        if order and order.pending_webhook and self.random.random() < 0.7:
            # The traded-in value can change between the order's pricing and its payment.
            action = self.random.choice(
                (self.open_dispute, self.refund_at_provider, self.advance_time)
            )
            self.scheduled_actions = [action, self.pay_pending_order]

    async def buy_addon(self, customer_id):
        await self.create_order(customer_id, "addon", addon="seats")

    async def buy_gift(self, customer_id):
        await self.create_order(customer_id, "gift", plan=self.choose_plan())

    async def redeem_code(self, customer_id, code):
        body = {"code": code}
        for entitlement in await self.harness.list_resources(
            f"/entitlements?customer_id={customer_id}&status=active"
        ):
            body["entitlement_id"] = entitlement["id"]
        return await self.try_request(f"/customers/{customer_id}/redemptions", body)

    async def redeem_gift(self, customer_id):
        if order := self.choose_item(await self.list_unclaimed_gifts()):
            gift = await self.harness.post(f"/orders/{order.id}/gift-code")
            await self.redeem_code(customer_id, gift["code"])

    async def redeem_free_code(self, customer_id):
        plan = self.choose_plan()
        if await self.redeem_code(customer_id, await issue_access_code(self.harness, plan, days=9)):
            self.model.free_minor += calculate_list_value(plan, timedelta(days=9))

    # Wallets

    async def top_up(self, customer_id):
        await self.create_order(customer_id, "topup", subtotal_minor=self.random.randint(50, 5000))

    async def grant_credit(self, customer_id):
        amount_minor, totals = self.random.randint(100, 3000), self.model.promotional_minor
        body = {"currency": "EUR", "amount_minor": amount_minor, "reason": "a test"}
        if await self.try_request(f"/customers/{customer_id}/wallet-adjustments", body):
            totals[customer_id] = totals.get(customer_id, 0) + amount_minor

    async def withdraw_cash(self, customer_id):
        wallet, totals = await self.harness.get_wallet(customer_id), self.model.withdrawn_minor
        if (cash_minor := wallet["available_minor"] - wallet["promotional_minor"]) > 0:
            body = {"currency": "EUR", "amount_minor": self.choose_amount(cash_minor)}
            if await self.try_request(f"/customers/{customer_id}/withdrawals", body):
                totals[customer_id] = totals.get(customer_id, 0) + body["amount_minor"]

    # Reversals

    async def refund_order(self, customer_id):
        if not (order := self.choose_item(self.model.list_paid_orders(customer_id))):
            return
        body = {"reason": "a test", "destination": self.random.choice(("provider", "wallet"))}
        if order.retained_minor and self.random.random() < 0.6:
            body["amount_minor"] = self.choose_amount(order.retained_minor)
        self.stripe.refund_status = self.random.choice(("succeeded", "succeeded", "pending"))
        response = await self.try_request(f"/orders/{order.id}/refunds", body)
        for refund in response["data"] if response else []:
            if refund["payment_id"] is None:
                order.wallet_refunded_minor += refund["amount_minor"]
            elif refund["destination"] == "wallet":
                order.credited_minor += refund["amount_minor"]

    def choose_reversible_order(self, customer_id):
        """Return a paid order whose payment has an amount that is not reversed or reserved."""
        return self.choose_item(
            order
            for order in self.model.list_paid_orders(customer_id)
            if order.payment and order.payment.held_minor > 0
        )

    async def refund_at_provider(self, customer_id):
        if order := self.choose_reversible_order(customer_id):
            amount_minor = self.choose_amount(order.payment.held_minor)
            self.stripe.create_dashboard_refund(order.payment.id, amount_minor)
            self.trace.append(("refunded at the provider", order.id, amount_minor))

    async def finish_refund(self, _customer_id):
        refunds = self.stripe.refunds.values()
        if refund := self.choose_item(refund for refund in refunds if refund.status != "failed"):
            is_success = refund.status == "pending" and self.random.random() < 0.6
            self.stripe.finish_refund(refund.id, "succeeded" if is_success else "failed")
            self.trace.append((f"refund {refund.status}", refund.amount_minor))

    async def open_dispute(self, customer_id):
        if order := self.choose_reversible_order(customer_id):
            amount_minor = self.choose_amount(order.payment.held_minor)
            dispute = self.stripe.open_dispute(order.payment.id, amount_minor)
            self.stripe.withdraw_dispute_funds(dispute.id)
            if is_lost := self.random.random() < 0.5:
                self.stripe.lose_dispute(dispute.id)
            self.trace.append(("dispute lost" if is_lost else "disputed", order.id, amount_minor))

    async def decide_dispute(self, _customer_id):
        disputes = self.stripe.disputes.values()
        if dispute := self.choose_item(dispute for dispute in disputes if dispute.status != "won"):
            is_lost = dispute.status == "open" and self.random.random() < 0.6
            (self.stripe.lose_dispute if is_lost else self.stripe.win_dispute)(dispute.id)
            self.trace.append((f"dispute {dispute.status}", dispute.amount_minor))

    async def advance_time(self, _customer_id):
        spans, days = await self.list_spans(), self.random.choice((1, 4, 12, 25))
        self.model.used_minor += calculate_unused_value(spans, self.harness.db.clock())
        self.harness.advance_clock(days=days)
        self.model.used_minor -= calculate_unused_value(spans, self.harness.db.clock())
        await self.harness.run_maintenance_tasks(
            "expire_orders", "expire_entitlements", "expire_credits"
        )
        self.trace.append(("days passed", days))
