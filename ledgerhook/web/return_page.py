"""The public page that a customer sees after a checkout that has no `return_url`."""

from aiohttp import web

from ledgerhook.processor.providers.adapter import RETURN_PAGE_PATH

# A provider can also redirect here after a failed payment, so the page states no result.
_PAGE_HTML = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Checkout complete</title>
<body style="font-family: system-ui, sans-serif; margin: 20vh 1rem; text-align: center">
<h1>Checkout complete</h1>
<p>You can close this page. The seller will confirm your payment.</p>
</html>
"""


def add_return_page(app: web.Application) -> None:
    app.router.add_get(RETURN_PAGE_PATH, _handle_return_page)


async def _handle_return_page(_request: web.Request) -> web.Response:
    return web.Response(text=_PAGE_HTML, content_type="text/html")
