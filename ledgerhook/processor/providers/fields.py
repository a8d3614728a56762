"""Credential and settings fields that several provider types share."""

from typing import Annotated

from pydantic import Field, StringConstraints

from ledgerhook.processor.infrastructure.api.fields import Body, Url

Secret = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]{1,500}$")]


class ReturnSettings(Body):
    return_url: Url | None = Field(None, description="For payments that give none.")
