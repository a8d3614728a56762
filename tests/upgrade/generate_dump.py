"""Write `release/database.sql.zst` and `release/recording.json.zst` from a checkout of ba3d4de.

    python -m tests.upgrade.generate_dump CHECKOUT

The checkout needs its own `.venv`. It takes three minutes, because a payment gets its `polls` job
at the age of two minutes. `test_release_database.py` expects the amounts in `create_pending_jobs`.
"""

import json
import re
import subprocess
from compression import zstd
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from ledgerhook.local import binaries
from tests.fakes.webhook_receiver import run_receiver
from tests.providers.provider_harness import FAKE_PROVIDERS
from tests.upgrade.installation import poll_until, run_generator
from tests.upgrade.recording import DUMP_PATH, RECORDING_PATH, export_fake_state

REASON = {"reason": "Before the upgrade"}
IDEMPOTENT_REQUEST = {
    "path": "/customers/replayed/wallet-adjustments",
    "body": {"currency": "EUR", "amount_minor": 700} | REASON,
    "key": "sent-to-the-release",
}
TIME_DEPENDENT_PATHS = {"/status", "/activity"}
RECORDED_CUSTOMER_IDS = ["subscriber", "debtor", "refunding", "cart_owner", "cardholder"]


class Scenario:
    def __init__(self, installation, fakes, receiver):
        self.installation, self.fakes, self.receiver = installation, fakes, receiver
        self.stripe = fakes["stripe"]

    async def post(self, path, body=None):
        return await self.installation.call_api("POST", path, body)

    async def put(self, path, body):
        return await self.installation.call_api("PUT", path, body)

    async def create_order(self, customer_id, amount_minor=None, operation="goods", **fields):
        body = {"customer_id": customer_id, "operation": operation, "currency": "EUR"}
        return await self.post("/orders", body | {"subtotal_minor": amount_minor} | fields)

    async def create_payment(self, order, provider="stripe", **fields):
        return await self.post(f"/orders/{order['id']}/payments", {"provider": provider} | fields)

    async def credit_wallet(self, customer_id, amount_minor, **fields):
        body = {"currency": "EUR", "amount_minor": amount_minor} | REASON | fields
        await self.post(f"/customers/{customer_id}/wallet-adjustments", body)

    async def send_webhooks(self, provider="stripe"):
        url = f"{self.installation.url}/v1/webhooks/{provider}"
        for each in self.fakes[provider].take_deliveries():
            async with aiohttp.request("POST", url, data=each.body, headers=each.headers) as reply:
                assert reply.status == 200, await reply.text()

    async def wait_for_queues(self, *queues):
        async def are_queues_empty():
            query = "SELECT FROM jobs WHERE queue = ANY($1::text[])"
            return not await self.installation.fetch_rows(query, queues)

        await poll_until(are_queues_empty)

    async def pay_order(self, order, amount_minor=None, **fields):
        payment = await self.create_payment(order, **fields)
        self.stripe.pay_checkout(payment["checkout_url"], amount_minor)
        await self.send_webhooks()
        await self.wait_for_queues("webhooks")
        return await self.installation.call_api("GET", f"/payments/{payment['id']}")

    async def configure_installation(self):
        for provider, fake in self.fakes.items():
            await self.put(f"/providers/{provider}", fake.config)
        # Paid without a webhook, so only polling finds it.
        polled = await self.create_payment(await self.create_order("polled", 1200))
        self.stripe.pay_checkout(polled["checkout_url"])
        self.stripe.take_deliveries()

        await self.post("/providers/stripe/check")
        await self.put("/providers/bank", {"kind": "manual", "settings": {"instructions": "IBAN"}})
        await self.put("/providers/sandbox", {"kind": "sandbox"})
        await self.put("/topup-limits/EUR", {"maximum_minor": 100_000})
        await self.put("/case-policies/underpayment", {"policy": "hold"})
        await self.put("/subscription-limit", {"max_per_customer": 2})
        product = {"prices": {"EUR": 1000}, "period_days": 30, "limits": {"seats": 1}}
        await self.put("/plans/basic", product | {"trial_days": 7})
        await self.put("/plans/pro", product | {"prices": {"EUR": 3000}})
        await self.put("/addons/seat", product)
        await self.put("/promotions/WELCOME", {"percent_bps": 1000})
        await self.put("/referral-program", {"referrer_reward": {"EUR": 100}})
        await self.put("/funds/club", {"currency": "EUR"})
        for _ in range(100):  # the number of entries at which a customer gets a checkpoint
            await self.credit_wallet("frequent", 1, cash=True)
        endpoint = await self.put("/endpoints/shop", {"url": self.receiver.url, "fulfills": True})
        await self.put("/notice-channels/team", {"kind": "slack", "url": self.receiver.url})
        return endpoint["secret"]

    async def create_payment_history(self):
        await self.post("/referrals", {"customer_id": "member", "referrer_id": "referrer"})
        share = {"name": "club", "amount_minor": 3000}
        dues = await self.pay_order(await self.create_order("member", 4000, fund=share))
        await self.post(f"/payments/{dues['id']}/refunds", {"amount_minor": 400} | REASON)
        await self.wait_for_queues("refunds")
        await self.post("/funds/club/expenses", {"amount_minor": 500} | REASON)

        transfer = await self.create_payment(await self.create_order("by_bank", 900), "bank")
        await self.post(f"/payments/{transfer['id']}/approve", {"amount_minor": 900})

        topup = await self.pay_order(await self.create_order("debtor", 1000, "topup"))
        await self.create_order("debtor", 1000)
        self.stripe.lose_dispute(self.stripe.open_dispute(topup["provider_reference"]).id)
        await self.send_webhooks()

        await self.pay_order(await self.create_order("withdrawing", 800, "topup"))
        withdrawal = {"currency": "EUR", "amount_minor": 300}
        await self.post("/customers/withdrawing/withdrawals", withdrawal)

        await self.post("/customers/cardholder/consents", {"provider": "stripe", "terms": "Terms"})
        await self.pay_order(await self.create_order("cardholder", 600), save_method=True)

    async def create_commerce_history(self):
        await self.credit_wallet("subscriber", 9000)
        await self.create_order("subscriber", None, "purchase", plan="basic", promo_code="WELCOME")
        await self.create_order("subscriber", None, "upgrade", plan="pro", apply="now")
        await self.create_order("subscriber", None, "addon", addon="seat")
        choice = {"operation": "purchase", "currency": "EUR", "plan": "basic"}
        await self.put("/customers/subscriber/checkout-session", choice)
        await self.create_order("on_trial", None, "trial", plan="basic")
        batch = await self.post("/access-code-batches", {"plan": "basic"} | REASON)
        code = batch["codes"][0]["code"]
        await self.post("/customers/redeemer/redemptions", {"code": code})
        wrong_code = {"code": code[::-1]}
        await self.installation.send_request("POST", "/customers/typist/redemptions", wrong_code)

        now = datetime.now(UTC).replace(microsecond=0)
        period = ",".join((now + timedelta(days=days)).isoformat() for days in (-29, 1))
        with TemporaryDirectory() as directory:
            path = Path(directory, "customers.csv")
            path.write_text(
                "customer_id,currency,balance,plan,starts_at,ends_at\n"
                f"renewing,EUR,50.00,basic,{period}\n"
            )
            await self.installation.run_command("import", path)

    async def run_maintenance(self):
        async def has_polls_job():
            return await self.installation.fetch_rows("SELECT FROM jobs WHERE queue = 'polls'")

        queues = ("--queues", "commerce_maintenance")
        async with self.installation.run_process("working", "worker", *queues):
            await poll_until(has_polls_job, timeout_seconds=300)

    async def create_pending_jobs(self):
        # These jobs are enqueued by other jobs: deliveries, fulfillment, notices and carts.
        queues = ("--queues", "webhooks", "fan_out")
        async with self.installation.run_process("working", "worker", *queues) as (worker, _):
            await self.pay_order(await self.create_order("unfulfilled", 1400))
            await self.pay_order(await self.create_order("underpaying", 1000), 900)
            topup = await self.pay_order(await self.create_order("refunding", 1000, "topup"))
            cart = {"operation": "goods", "currency": "EUR", "subtotal_minor": 1500}
            await self.put("/customers/cart_owner/cart", cart | {"auto_purchase": True})
            await self.pay_order(await self.create_order("cart_owner", 2000, "topup"))
            await self.wait_for_queues("fan_out")
            worker.kill()  # leaves its row in `workers`

        await self.post(f"/payments/{topup['id']}/refunds", {"amount_minor": 250} | REASON)
        await self.create_payment(await self.create_order("cardholder", 1300), off_session=True)
        cancelled = await self.create_order("cancelling", 500)
        await self.create_payment(cancelled)
        await self.post(f"/orders/{cancelled['id']}/cancel")
        entitlements = await self.installation.call_api("GET", "/customers/renewing/entitlements")
        renewal = {"currency": "EUR", "terms": "Renews every 30 days."}
        await self.put(f"/entitlements/{entitlements['data'][0]['id']}/renewal", renewal)
        for provider, fake in self.fakes.items():
            order = await self.create_order(f"{provider}_buyer", 1000, currency=fake.currency)
            fake.pay_checkout((await self.create_payment(order, provider))["checkout_url"])
            await self.send_webhooks(provider)

    async def sign_in_to_console(self):
        url, form = f"{self.installation.url}/console/sign-in", {"key": self.installation.api_key}
        async with aiohttp.request("POST", url, data=form, allow_redirects=False) as response:
            return "; ".join(f"{name}={each.value}" for name, each in response.cookies.items())

    async def record_responses(self):
        """Return the response of each GET route, for up to three values of each path parameter."""
        async with aiohttp.request("GET", f"{self.installation.url}/openapi.json") as response:
            operations = (await response.json())["paths"]
        templates = {p.removeprefix("/v1/admin") for p in operations if "get" in operations[p]}
        responses = {}

        def expand_template(template):
            if not (match := re.fullmatch(r"(.*?)/{(\w+)}(.*)", template)):
                return [template]
            collection, parameter, suffix = match.groups()
            if parameter == "currency":
                values = ["EUR"]
            elif collection == "/customers":
                values = RECORDED_CUSTOMER_IDS
            else:
                items = responses.get(collection, {}).get("data", [])[:3]
                keys = (parameter, "id")
                values = [next(item[key] for key in keys if key in item) for item in items]
            return [p for value in values for p in expand_template(f"{collection}/{value}{suffix}")]

        for template in sorted(templates - TIME_DEPENDENT_PATHS):
            for path in expand_template(template):
                status, body = await self.installation.send_request("GET", path)
                if status == 200 and body:
                    responses[path] = body
        return responses


def dump_database(database_url):
    """Return SQL that any client can run: no COPY, and none of psql's backslash commands."""
    program = binaries.require_program(binaries.POSTGRES).with_name("pg_dump")
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000"]
    dump = subprocess.check_output([program, *options, database_url], text=True)
    return re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE)


async def generate_dump(installation):
    await installation.run_command("migrate")
    await installation.create_api_key()
    async with AsyncExitStack() as stack:
        fakes = {
            name: await stack.enter_async_context(fake()) for name, fake in FAKE_PROVIDERS.items()
        }
        scenario = Scenario(installation, fakes, await stack.enter_async_context(run_receiver()))
        await stack.enter_async_context(installation.run_server())
        endpoint_secret = await scenario.configure_installation()
        queues = ("--except-queues", "commerce_maintenance")
        async with installation.run_process("working", "worker", *queues):
            await scenario.create_payment_history()
            await scenario.create_commerce_history()
            await scenario.wait_for_queues("webhooks", "fan_out", "deliveries", "fulfillment")
        await scenario.run_maintenance()
        await scenario.create_pending_jobs()
        response = await installation.call_api("POST", *IDEMPOTENT_REQUEST.values())
        recording = {
            "api_key": installation.api_key,
            "endpoint_secret": endpoint_secret,
            "console_cookie": await scenario.sign_in_to_console(),
            "idempotent_request": IDEMPOTENT_REQUEST | {"response": response},
            "fakes": {name: export_fake_state(fake) for name, fake in fakes.items()},
            "responses": await scenario.record_responses(),
            "recorded_at": datetime.now(UTC).isoformat(),
        }
    dump = dump_database(installation.database_url)
    for path, text in [(DUMP_PATH, dump), (RECORDING_PATH, json.dumps(recording, indent=1))]:
        path.write_bytes(zstd.compress(text.encode(), level=19))


if __name__ == "__main__":
    run_generator(generate_dump)
