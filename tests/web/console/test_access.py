"""Console authentication, authorization and CSRF protection."""

from tests.web.console.console_client import ConsoleClient

MAINTENANCE_ACTION = "start_maintenance"


async def is_in_maintenance(harness):
    return (await harness.get("/status"))["maintenance"]


async def is_signed_in(console_client):
    await console_client.open_page("cases")
    return console_client.current_path == "/console/cases"


async def test_session_requires_valid_key_and_ends_on_sign_out_revocation_or_expiry(harness):
    assert not await is_signed_in(await ConsoleClient(harness).sign_in("lh_test_wrong"))
    created_key = await harness.post("/keys", {"name": "night", "scopes": ["read"]})
    signed_out_client, signed_in_client = [
        await ConsoleClient(harness).sign_in(f" {created_key['key']}\n") for _ in range(2)
    ]
    admin_client = await ConsoleClient(harness).sign_in(harness.api_key)

    cookies = dict(signed_out_client.cookies)
    await signed_out_client.submit_form(await signed_out_client.open_page(""), "sign-out")
    signed_out_client.cookies = cookies
    assert [
        await is_signed_in(client) for client in (signed_out_client, signed_in_client, admin_client)
    ] == [False, True, True]
    await harness.post("/keys/night/revoke")
    assert [await is_signed_in(client) for client in (signed_in_client, admin_client)] == [
        False,
        True,
    ]
    harness.advance_clock(hours=12)
    assert not await is_signed_in(admin_client)
    assert await harness.run_maintenance_tasks("purge_sessions") == {"purge_sessions": 2}


async def test_session_cookie_is_secure_and_sign_in_redirects_only_within_console(harness):
    headers = {"Origin": "https://pay.example", "Sec-Fetch-Site": "same-origin"}
    options = {"data": {"key": harness.api_key}, "headers": headers, "allow_redirects": False}
    for next_url, expected_location in {
        "//other.example": "/console/",
        "/console/x": "/console/x",
    }.items():
        async with harness.http.post(
            f"{harness.url}/console/sign-in?next={next_url}", **options
        ) as response:
            (cookie,) = response.cookies.values()
        assert response.headers["Location"] == expected_location
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"]) == (True, True, "Lax")
    assert harness.api_key not in cookie.value
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert response.headers["Cache-Control"] == "no-store"


async def test_cross_site_or_cross_session_form_is_rejected(harness, console_client):
    page = await console_client.open_page("")
    admin_client = await ConsoleClient(harness).sign_in(harness.api_key)
    responses = [
        await admin_client.submit_form(page, MAINTENANCE_ACTION),
        await console_client.submit_form(page, MAINTENANCE_ACTION, token=""),
        await console_client.submit_form(page, MAINTENANCE_ACTION, {"Sec-Fetch-Site": "same-site"}),
        await console_client.submit_form(
            page, MAINTENANCE_ACTION, {"Origin": "http://other.example"}
        ),
    ]
    assert [response.status for response in responses] == [403] * 4
    assert (
        "nothing was done"
        in (await ConsoleClient(harness).submit_form(page, MAINTENANCE_ACTION)).text
    )
    assert not await is_in_maintenance(harness)


async def test_key_scope_hides_buttons_and_rejects_their_forms(harness):
    read_only_client = await ConsoleClient(harness).sign_in(await harness.create_api_key("read"))
    page = await read_only_client.open_page("")
    assert [action_url for action_url, _ in page.forms if "/do/" in action_url] == []

    _, fields = page.get_form("sign-out")
    response = await read_only_client.send_request(
        "POST", f"/console/do/{MAINTENANCE_ACTION}", data=fields
    )
    assert (response.status, (await read_only_client.open_page("audit")).status) == (403, 403)
    assert not await is_in_maintenance(harness)
