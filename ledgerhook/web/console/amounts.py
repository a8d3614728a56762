"""Parsing of amounts entered by operators. Ambiguous input is rejected; nothing is rounded."""

import re

from ledgerhook.processor.base.currencies import EXPONENTS

_MAX_LENGTH = 40
_GROUP_SEPARATOR = r"[\s'\u2019]"
_AMOUNT_PATTERNS = (
    r"(?P<whole>[0-9]+)",
    r"(?P<whole>[0-9]*)[.,](?P<fraction>[0-9]+)",
    r"(?P<whole>[0-9]{1,3}(,[0-9]{3})+)(\.(?P<fraction>[0-9]+))?",
    r"(?P<whole>[0-9]{1,3}(\.[0-9]{3})+)(,(?P<fraction>[0-9]+))?",
    rf"(?P<whole>[0-9]{{1,3}}({_GROUP_SEPARATOR}[0-9]{{3}})+)([.,](?P<fraction>[0-9]+))?",
)


def parse_amount(input_text: str, currency: str) -> int:
    """Parse `input_text` into minor units, or raise a `ValueError` with the expected format."""
    if currency not in EXPONENTS:
        raise ValueError(f"{currency!r} is not a currency code such as EUR")
    decimal_places = EXPONENTS[currency]
    text = input_text.strip().upper().removeprefix(currency).removesuffix(currency).strip()
    sign = -1 if text.startswith(("-", "\u2212")) else 1
    text = re.sub("^[-+\u2212]", "", text)
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        if decimal_places:
            interpretations = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise ValueError(f"{text} could mean {interpretations}; type it without a comma")
        text = text.replace(",", "")

    match = next(filter(None, (re.fullmatch(pattern, text) for pattern in _AMOUNT_PATTERNS)), None)
    if match is None or len(text) > _MAX_LENGTH:
        raise ValueError(
            f"type a number such as {'1250.500'[: 5 + decimal_places if decimal_places else 4]}"
        )
    fraction = match.groupdict().get("fraction") or ""
    if len(fraction) > decimal_places:
        raise ValueError(f"{currency} has {decimal_places or 'no'} decimals")
    return sign * int(re.sub(r"\D", "", match["whole"]) + fraction.ljust(decimal_places, "0"))
