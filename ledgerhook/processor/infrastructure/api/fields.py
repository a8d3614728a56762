"""The field types and base models that every route shares."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
)

from ledgerhook import signatures
from ledgerhook.processor.base.currencies import EXPONENTS, MAX_AMOUNT_MINOR

if TYPE_CHECKING:
    from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class Body(BaseModel):
    """The base of request models. A misspelled field is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class View(BaseModel):
    """The base of response models."""

    model_config = ConfigDict(
        from_attributes=True, json_schema_serialization_defaults_required=True
    )

    @classmethod
    def from_row(cls, row: Any, **extra_fields: Any) -> Self:
        """Build the view from the same-named attributes of `row`, overridden by `extra_fields`."""
        if not extra_fields:
            return cls.model_validate(row)
        names = cls.__pydantic_fields__
        return cls(
            **{
                name: extra_fields[name] if name in extra_fields else getattr(row, name)
                for name in names
            }
        )

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Any) -> Self:
        """Build the view of `row`. A view that includes other rows overrides this."""
        return cls.from_row(row)

    @classmethod
    def build_views(cls, uow: UnitOfWork, rows: list[Any]) -> list[Self]:
        return uow.map_items(lambda row: cls.build_view(uow, row), rows)


class Page[V: BaseModel](BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    data: list[V]
    next_cursor: str | None = None


def _validate_currency(code: str) -> str:
    if code not in EXPONENTS:
        raise ValueError(f"{code} is not an ISO 4217 currency or XTR")
    return code


def convert_to_utc(timestamp: datetime) -> datetime:
    if not 1970 < timestamp.year < 9000:
        raise ValueError("the year must be between 1971 and 8999")
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _validate_nonzero(amount: int) -> int:
    if amount == 0:
        raise ValueError("must not be zero")
    return amount


def _convert_int_to_str(value: Any) -> Any:
    return str(value) if type(value) is int else value


CaseInsensitive = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)
_SINGLE_LINE_PATTERN = r"^[^\x00-\x1f\x7f]*$"

Currency = Annotated[
    str,
    StringConstraints(strip_whitespace=True, to_upper=True, pattern=r"^[A-Za-z]{3}$"),
    AfterValidator(_validate_currency),
    Field(examples=["EUR"]),
]
Amount = Annotated[int, Field(strict=True, ge=0, le=MAX_AMOUNT_MINOR)]
PositiveAmount = Annotated[int, Field(strict=True, gt=0, le=MAX_AMOUNT_MINOR)]
SignedAmount = Annotated[
    int,
    Field(strict=True, ge=-MAX_AMOUNT_MINOR, le=MAX_AMOUNT_MINOR),
    AfterValidator(_validate_nonzero),
]
Reference = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=255, pattern=_SINGLE_LINE_PATTERN
    ),
    BeforeValidator(_convert_int_to_str),
]
"""An internal or external id. Case-sensitive."""
CustomerId = Reference
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, to_lower=True, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
    ),
]
"""The operator's name for a provider, key, endpoint, plan or fund. Case-insensitive."""
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Url = Annotated[str, StringConstraints(max_length=2000, pattern=r"^https?://[^\s/?#]+\S*$")]
Timestamp = Annotated[datetime, AfterValidator(convert_to_utc)]
"""A date, or a date and time; UTC unless it has an offset."""
BotToken = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^[0-9]+:[A-Za-z0-9_-]+$")
]


def _validate_signing_secret(secret: str) -> str:
    signatures.decode_secret(secret)
    return secret


SigningSecret = Annotated[
    str, StringConstraints(strip_whitespace=True), AfterValidator(_validate_signing_secret)
]
"""A Standard Webhooks secret."""
