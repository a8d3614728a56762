class FundHarness:
    """Test harness for a EUR fund whose members pay through the fake Stripe server."""

    def __init__(self, harness, stripe, name="club"):
        self.app, self.stripe, self.name, self.path = harness, stripe, name, f"/funds/{name}"

    async def create_fund(self):
        await self.app.put(self.path, {"currency": "EUR"})
        return self

    async def pay_contribution(self, member, share_minor, price_minor=None, **extra_fields):
        fund = {"name": self.name, "amount_minor": share_minor}
        order = await self.app.create_order(
            price_minor or share_minor, customer_id=member, fund=fund, **extra_fields
        )
        return await self.app.pay_order(self.stripe, order)

    async def refund_payment(self, payment, amount_minor=None):
        """Refund `payment` from the Stripe dashboard and return the Stripe refund id."""
        refund = self.stripe.create_dashboard_refund(payment["provider_reference"], amount_minor)
        await self.app.deliver_webhooks(refund[0])
        return refund.id

    async def create_expense(self, amount_minor, mode="even", expected_status=None, **extra_fields):
        body = {"amount_minor": amount_minor, "mode": mode, "reason": "Hall rent"} | extra_fields
        return await self.app.post(f"{self.path}/expenses", body, expected_status=expected_status)

    async def correct_expense(self, expense, expected_status=None):
        path = f"{self.path}/expenses/{expense['id']}/correction"
        return await self.app.post(
            path, {"reason": "Entered twice"}, expected_status=expected_status
        )

    async def get_totals(self, query=""):
        fund = await self.app.get(self.path + query)
        return tuple(
            fund[f"{total_name}_minor"]
            for total_name in ("contributed", "refunded", "spent", "balance")
        )

    async def get_member_balances(self, query=""):
        members = await self.app.list_resources(f"{self.path}/members{query}")
        return {member["customer_id"]: member["net_minor"] for member in members}


def get_allocations(expense):
    return {share["customer_id"]: share["amount_minor"] for share in expense["allocations"]}
