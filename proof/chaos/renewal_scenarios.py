"""Renewals of imported subscriptions that are about to end."""

from datetime import UTC, datetime, timedelta

from proof.chaos.commerce_scenarios import PLAN_DAYS, PLAN_MINOR, PLAN_NAME

RENEWAL_TIMEOUT_SECONDS = 200
"""Three intervals of the renewal task, because a fault can abort one of its runs."""
RENEWAL_RETRY_OPTIONS = {"timeout_seconds": RENEWAL_TIMEOUT_SECONDS}
WALLET_AMOUNTS_MINOR = (0, PLAN_MINOR // 3, PLAN_MINOR, 2 * PLAN_MINOR)
"""The card pays all, a part or nothing; the last balance would cover a second renewal."""


async def import_due_subscriptions(system, model, customer_ids):
    ends_at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    period_cells = f"{(ends_at - timedelta(days=PLAN_DAYS)).isoformat()},{ends_at.isoformat()}"
    path = system.directory / "subscriptions.csv"
    path.write_text(
        "customer_id,plan,starts_at,ends_at\n"
        + "".join(f"{customer_id},{PLAN_NAME},{period_cells}\n" for customer_id in customer_ids)
    )
    await system.run_command("import", str(path))
    model.subscription_days.update(dict.fromkeys(customer_ids, PLAN_DAYS))


class Renewal:
    """The steps of one renewal, for a customer of `import_due_subscriptions`."""

    def __init__(self, context, wallet_minor):
        self._context, self._wallet_minor = context, wallet_minor
        self._token = self._charge = None

    async def prepare_funds(self):
        if self._wallet_minor:
            await self._context.top_up_wallet(self._wallet_minor)
        if self._wallet_minor < PLAN_MINOR:
            self._token = await self._context.save_payment_method()

    async def enable_renewal(self):
        context = self._context
        path = f"/customers/{context.customer_id}/entitlements"
        [entitlement] = (await context.api.call_api("GET", path))["data"]
        provider = context.provider if self._token else None
        body = {"currency": context.currency, "terms": "v1", "provider": provider}
        await context.api.call_api("PUT", f"/entitlements/{entitlement['id']}/renewal", body)

    async def wait_for_fulfillment(self, wallet_credit_minor=0):
        """Return the id of the renewal's order. `wallet_credit_minor` is not in the model."""
        context = self._context
        if self._token:
            amount_minor = PLAN_MINOR - self._wallet_minor - wallet_credit_minor
            self._charge = await context.wait_for_charge(
                self._token, amount_minor, **RENEWAL_RETRY_OPTIONS
            )

        def list_order_ids(page):
            return [order["id"] for order in page["data"] if order["operation"] == "renewal"]

        path = f"/orders?customer_id={context.customer_id}&state=fulfilled"
        page = await context.api.poll_until(path, list_order_ids, **RENEWAL_RETRY_OPTIONS)
        return list_order_ids(page)[0]

    def record_order(self, order_id):
        context = self._context
        order_fields = order_id, context.customer_id, "renewal", context.currency
        order = context.model.add_order(*order_fields, PLAN_MINOR, use_wallet=True)
        if self._charge:
            context.record_payment(order, self._charge.id)
        context.model.subscription_days[context.customer_id] += PLAN_DAYS


async def renew_subscription(context):
    renewal = Renewal(context, context.rng.choice(WALLET_AMOUNTS_MINOR))
    await renewal.prepare_funds()
    await renewal.enable_renewal()
    renewal.record_order(await renewal.wait_for_fulfillment())
