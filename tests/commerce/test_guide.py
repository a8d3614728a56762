import json
import re
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs/commerce.md").read_text()
PLACEHOLDERS = {"ord": "order_id", "cart": "cart_id", "cks": "session_id"}


async def test_every_request_in_the_guide_succeeds(harness):
    text, placeholder_values = "".join(re.findall(r"```http\n(.*?)```", GUIDE, re.S)), {}
    for request in re.split(r"\n(?=[A-Z])", text):
        method, path, *body = re.sub(
            r"{(\w+)}", lambda match: placeholder_values[match[1]], request
        ).split(None, 2)
        response = await harness.call_api(method, path, json.loads(body[0]) if body else None)
        placeholder_values[PLACEHOLDERS.get(response.get("id", "").partition("_")[0])] = (
            response.get("id")
        )
        placeholder_values["code"] = response.get("code")
        if response.get("entitlement_id"):
            placeholder_values.setdefault("entitlement_id", response["entitlement_id"])

    (entitlement,) = await harness.list_resources("/customers/ann/entitlements")
    assert (entitlement["plan"], entitlement["limits"]) == ("pro", {"seats": 15})
    assert await harness.count_rows("renewals") == 1
