"""Each case type is defined once, and an unknown type is never opened."""

import re
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import replace

from ledgerhook.processor.money_movement.cases.case_types import (
    CASE_TYPES,
    CaseTypeName,
    UnappliedClass,
)
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from tests.money_movement.support import list_open_cases

CASES_PAGE = Path(__file__).parents[3] / "docs/cases.md"


async def test_every_case_type_name_has_a_registered_definition(harness):
    assert sorted(CASE_TYPES) == sorted(get_args(CaseTypeName))


async def test_case_types_have_their_documented_actions(harness):
    table = CASES_PAGE.read_text().partition("## Other cases")[2]
    documented_actions = {
        name: ["refund", "credit_wallet", "write_off"] for name in get_args(UnappliedClass)
    }
    for name, actions in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", table, re.MULTILINE):
        documented_actions[name] = re.findall(r"`(\w+)`", actions)
    defined_actions = {
        name: [action.name for action in CASE_TYPES[name].actions] for name in CASE_TYPES
    }
    assert defined_actions == documented_actions


async def test_opening_a_case_of_an_unknown_type_raises(harness):
    with pytest.raises(ValueError, match="'misspelled'"):
        await harness.db.commit_command(
            lambda uow: open_case(uow, "misspelled", "subject", "A summary.")
        )
    assert await list_open_cases(harness) == []


async def test_a_stored_case_of_an_unknown_type_is_listed_without_actions(harness):
    def insert_cases(uow):
        known_case = open_case(uow, "loss", "subject", "A summary.")
        return uow.add(replace(known_case, id=uow.generate_id("case"), type="from_a_newer_version"))

    unknown_case = await harness.db.commit_command(insert_cases)
    actions = {case["type"]: case["actions"] for case in await list_open_cases(harness)}
    assert actions == {"loss": ["dismiss"], "from_a_newer_version": []}

    body = {"action": "dismiss", "note": "a test"}
    problem = await harness.post(f"/cases/{unknown_case.id}/resolve", body, expected_status=409)
    assert problem["code"] == "action_not_available"
