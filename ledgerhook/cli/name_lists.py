"""Parsing of name lists in command-line arguments."""

from collections.abc import Iterable


def parse_names(arguments: Iterable[str]) -> list[str]:
    """Split `arguments` on commas and spaces, and lowercase the names."""
    return " ".join(arguments).lower().replace(",", " ").split()
