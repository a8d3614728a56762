"""A service that pulls events as docs/events.md describes."""

import asyncio
from urllib.parse import urlencode

POLL_INTERVAL_SECONDS = 0.5


class FeedReader:
    def __init__(self, api):
        self._api, self._cursor_fields = api, {}
        self.events = {}
        """The type and subject of each handled event, by id. A repeated id is ignored."""

    async def follow_feed(self):
        while True:
            await self.read_to_end()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def read_to_end(self):
        while True:
            path = f"/events?{urlencode({'limit': 500} | self._cursor_fields)}"
            page = await self._api.call_api("GET", path, allowed_error_codes=["cursor_ahead"])
            if page is None:
                self._cursor_fields = {}
                continue
            for event in page["data"]:
                self.events.setdefault(event["id"], (event["type"], event["subject_id"]))
            self._cursor_fields = {"cursor": page["next_cursor"]}
            if not (page["data"] and page["has_more"]):
                return
