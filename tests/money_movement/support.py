async def create_refund(harness, resource, amount_minor=None, *, destination="provider", **options):
    """Request a refund of `resource`, a payment or an order."""
    collection = "orders" if resource["id"].startswith("ord") else "payments"
    body = {"reason": "a test", "amount_minor": amount_minor, "destination": destination}
    return await harness.post(f"/{collection}/{resource['id']}/refunds", body, **options)


async def list_open_cases(harness):
    return await harness.list_resources("/cases?status=open")


async def apply_case_action(harness, action, **options):
    """Apply `action` to the only open case that offers it."""
    (case,) = (case for case in await list_open_cases(harness) if action in case["actions"])
    body = {"action": action, "note": "a test"}
    return await harness.post(f"/cases/{case['id']}/resolve", body, **options)


async def create_withdrawal(harness, amount_minor, **options):
    body = {"currency": "EUR", "amount_minor": amount_minor}
    return await harness.post("/customers/ann/withdrawals", body, **options)
