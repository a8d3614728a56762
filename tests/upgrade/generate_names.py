"""Write `release/names.json` from a checkout of commit ba3d4de that has its own `.venv`.

    python -m tests.upgrade.generate_names CHECKOUT

The identifiers in this file's strings are those of that commit, so they are never renamed.
"""

import ast
import json
import re
from collections import defaultdict

from tests.upgrade.installation import run_generator
from tests.upgrade.interface import SNAPSHOT_PATH, Interface, list_strings

ERROR_CLASSES = "Refusal|Unauthenticated|Forbidden|Conflict|Invalid|TooMany|Unavailable"
# Category, called function, and the index of the argument that holds the name.
CALL_PATTERNS = [
    ("error_codes", rf"{ERROR_CLASSES}|super\(\).__init__", 0),
    ("error_codes", "problem", 1),
    ("log_events", r"log\.(info|warning|error|exception)|books\.log", 0),
    ("log_events", "_keep_running", 3),
    ("audit_actions", "audit", 2),
    ("case_types", "open_case", 1),
    ("case_types", "_Trouble", 0),
]
ASSIGNMENT_PATTERNS = [
    ("error_codes", "code"),
    ("case_types", r"\w+_CASE|_CASE_TYPE|SHORTFALL"),
    ("locks_and_signals", "ENDPOINTS_LOCK|RESUME"),
]
LOCK_PREFIX_PATTERN = (
    r"(answer|case|catalog|codes|compensate|customer|fund|promotion|provider|session):"
)
STORED_MODEL_PATTERN = r"Span|Terms|Choice|_Stored|_State|_Fetched|Item|\w+Credentials|\w+Settings"


def find_literals(nodes):
    literals = defaultdict(set)
    for node in nodes:
        match node:
            case ast.Call(func=function, args=arguments):
                for category, pattern, index in CALL_PATTERNS:
                    if re.fullmatch(pattern, ast.unparse(function)) and index < len(arguments):
                        literals[category].update(list_identifiers(arguments[index]))
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                for category, pattern in ASSIGNMENT_PATTERNS:
                    if re.fullmatch(pattern, name) and not isinstance(value, ast.Call):
                        literals[category].update(list_identifiers(value))
                if name == "_NOT_LISTED_YET":
                    literals["job_reasons"].update(list_strings(value))
            case ast.Constant(str(value)) if re.fullmatch(LOCK_PREFIX_PATTERN, value):
                literals["locks_and_signals"].add(value)
    return literals


def list_identifiers(node):
    return [value for value in list_strings(node) if re.fullmatch("[a-z_]{2,}", value)]


def sort_values(mapping):
    return {key: sorted(values) for key, values in mapping.items()}


async def generate_snapshot(installation):
    interface = await Interface(installation).collect_all()
    literals = find_literals(interface.source_nodes)
    # A code that a response has shown need not stay a literal.
    shown_codes = {name.split()[-1] for name in interface.names["derived_error_codes"]}
    literals["error_codes"] -= shown_codes | {"_not_found", "_not_on_sale"}
    for path in installation.checkout.glob("ledgerhook/sql/queries/*.sql"):
        literals["locks_and_signals"].update(
            re.findall(r"hashtextextended\('\w+', 0\)", path.read_text())
        )
    stored_models = {
        f"{name}({', '.join(fields)})": fields
        for name, fields in interface.json_models
        if re.fullmatch(STORED_MODEL_PATTERN, name)
    }
    snapshot = {
        "names": sort_values(interface.names),
        "required_inputs": sort_values(interface.required_inputs),
        "literals": sort_values(literals),
        "stored_models": stored_models,
    }
    SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    run_generator(generate_snapshot)
