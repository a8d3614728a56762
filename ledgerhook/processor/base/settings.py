"""Settings, read once from the environment."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.secret_files import FILE_SUFFIX, SecretFileError, read_secret_file

Mode = Literal["live", "test"]
_ENV_PREFIX = "LEDGERHOOK_"
_UNESCAPED_PASSWORD = re.compile(r"\w+://[^/?#]*:[^/?#]*(/[^?]*|[^#]*#.*|[^?]*\?[^=]*)@.*")
"""Matches an "@" in a URL's path, fragment or parameter name. Parsers would read the start of that
password as a port and the rest as a database, and their errors would quote it.
"""


def _build_url_validator(*schemes: str) -> AfterValidator:
    def validate_url(url: SecretStr) -> SecretStr:
        if url.get_secret_value().partition("://")[0] not in schemes:
            raise ValueError(f"must be a URL that starts with {schemes[0]}://")
        if _UNESCAPED_PASSWORD.fullmatch(url.get_secret_value()):
            raise ValueError("write / ? # @ in a password or a name as %2F %3F %23 %40")
        return url

    return AfterValidator(validate_url)


def decode_keys(encoded_keys: SecretStr) -> list[bytes]:
    # Both base64 alphabets are valid. With `altchars`, Python 3.15 deprecates "+" and "/".
    parts = encoded_keys.get_secret_value().replace("-", "+").replace("_", "/").split(",")
    try:
        keys = [base64.b64decode(part.strip()) for part in parts]
    except ValueError:
        keys = []
    if not keys or any(len(key) != 32 for key in keys):
        raise ValueError("must be base64 of 32 bytes; `openssl rand -base64 32` generates one")
    return keys


def _validate_keys(encoded_keys: SecretStr) -> SecretStr:
    decode_keys(encoded_keys)
    return encoded_keys


_CaseInsensitive = BeforeValidator(lambda value: str(value).strip().lower())


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_ENV_PREFIX, env_ignore_empty=True, frozen=True)

    database_url: Annotated[SecretStr, _build_url_validator("postgresql", "postgres")] = Field(
        alias="DATABASE_URL"
    )
    redis_url: Annotated[SecretStr, _build_url_validator("redis", "rediss", "unix")] = Field(
        alias="REDIS_URL"
    )
    encryption_keys: Annotated[SecretStr, AfterValidator(_validate_keys)] = Field(
        alias="APP_DATA_ENCRYPTION_KEY"
    )
    mode: Annotated[Mode, _CaseInsensitive] = "live"
    public_url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _CaseInsensitive] = "info"
    database_connections: int = Field(default=10, ge=2, le=500)
    prepared_statements: Annotated[Literal["auto", "on", "off"], _CaseInsensitive] = "auto"
    full_verify_hours: float = Field(default=24, ge=0, le=24 * 366)
    max_connections: int = Field(default=2000, ge=1, le=100_000)
    max_requests: int = Field(default=1000, ge=1, le=5000)
    max_buffered_mib: int = Field(default=32, ge=2, le=4096)
    request_timeout_seconds: float = Field(default=10, gt=0, le=600)


def _read_secret_files() -> dict[str, Any]:
    try:
        return {
            field.alias: secret
            for field in Settings.model_fields.values()
            if field.annotation is SecretStr
            and field.alias
            and (secret := read_secret_file(field.alias))
        }
    except SecretFileError as error:
        raise SetupError(str(error)) from None


def read_settings() -> Settings:
    file_secrets = _read_secret_files()
    try:
        return Settings(**file_secrets)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        name = str(error["loc"][0])
        variable = name if name.isupper() else _ENV_PREFIX + name.upper()
        if variable in file_secrets:
            variable += FILE_SUFFIX
        if error["type"] == "missing":
            raise SetupError(f"{variable} is not set") from None
        raise SetupError(f"{variable}: {error['msg'].removeprefix('Value error, ')}") from None
