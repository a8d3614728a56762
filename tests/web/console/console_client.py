"""An HTTP client for the console that submits only the forms present on a page."""

from html.parser import HTMLParser

from yarl import URL


class HtmlPage(HTMLParser):
    def __init__(self, response, html):
        super().__init__()
        self.status, self.headers = response.status, response.headers
        self.tags, self.links, self.forms, self._text_chunks = set(), [], [], []
        self.feed(html)
        self.text = " ".join("".join(self._text_chunks).split())

    def handle_starttag(self, tag, attributes):
        attribute_values = dict(attributes)
        self.tags.add(tag)
        if tag == "a":
            self.links.append(attribute_values["href"])
        elif tag == "form":
            self.forms.append((attribute_values.get("action", ""), {}))
        elif tag == "input" and attribute_values.get("type") != "checkbox":
            self.forms[-1][1][attribute_values["name"]] = attribute_values.get("value", "")
        elif tag == "select":
            self._select_name = attribute_values["name"]
        elif tag == "option" and (
            self._select_name not in self.forms[-1][1] or "selected" in attribute_values
        ):
            self.forms[-1][1][self._select_name] = attribute_values["value"]

    def handle_data(self, data):
        self._text_chunks.append(data)

    def get_form(self, action):
        return next(
            (action_url, fields)
            for action_url, fields in self.forms
            if action_url.endswith(f"/{action}")
        )


class ConsoleClient:
    def __init__(self, harness):
        self.harness, self.cookies = harness, {}

    async def send_request(self, method, path, headers=None, **options):
        url = URL(self.harness.url + path, encoded=True)
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        options |= {"headers": {"Cookie": cookies} | (headers or {}), "allow_redirects": False}
        async with self.harness.http.request(method, url, **options) as response:
            self.cookies |= {name: cookie.value for name, cookie in response.cookies.items()}
            if response.status != 303:
                self.current_path = path
                return HtmlPage(response, await response.text())
        return await self.send_request("GET", response.headers["Location"])

    async def sign_in(self, key):
        await self.send_request("POST", "/console/sign-in", data={"key": key})
        return self

    async def open_page(self, page):
        return await self.send_request("GET", f"/console/{page}")

    async def submit_form(self, document, action, headers=None, **field_values):
        action_url, fields = document.get_form(action)
        return await self.send_request(
            "POST", action_url, data=fields | field_values, headers=headers
        )

    async def run_action(self, page, action, **field_values):
        result_page = await self.submit_form(await self.open_page(page), action, **field_values)
        assert result_page.status == 200, result_page.text
        return result_page
