"""Each injected fault has its documented effect, as observed through Stripe's official client."""

import pytest
import stripe

from tests.fakes.base import Fault
from tests.fakes.stripe import FakeStripe


@pytest.fixture
async def fake():
    async with FakeStripe() as fake:
        yield fake


@pytest.fixture
async def refund_sender(fake):
    http = stripe.AIOHTTPClient()
    client = stripe.StripeClient(
        fake.api_key, base_addresses={"api": fake.url}, http_client=http, max_network_retries=0
    )
    parameters = {"payment_intent": fake.create_direct_payment(1000).id, "amount": 300}
    yield lambda: client.v1.refunds.create_async(parameters, {"idempotency_key": "one"})
    await http.close_async()


@pytest.mark.parametrize(
    ("fault", "is_executed"),
    [
        (Fault.DROP_RESPONSE, True),
        (Fault.ERROR_AFTER, True),
        (Fault.ERROR, False),
        (Fault.RATE_LIMIT, False),
    ],
)
async def test_retry_with_same_idempotency_key_refunds_once(
    fake, refund_sender, fault, is_executed
):
    fake.inject_fault(fault, operation="refund")
    with pytest.raises(stripe.StripeError):
        await refund_sender()
    assert len(fake.refunds) == is_executed
    assert (await refund_sender()).status == "succeeded"
    assert fake.get_balance_minor() == 700


async def test_cached_error_is_replayed_and_expired_key_refunds_again(fake, refund_sender):
    fake.inject_fault(Fault.ERROR_CACHED)
    for _ in range(2):
        with pytest.raises(stripe.APIError):
            await refund_sender()
    fake.clear_idempotency_keys()
    await refund_sender()
    assert fake.get_balance_minor() == 400
