"""Random mutations of a delivery's body and headers."""

import json

EDGE_CASE_VALUES = [
    *(None, True, False, [], {}, [None], {"id": {}}, [[[]]]),
    *(0, 1, -1, 999, 10.5, 1e308, 10**15 + 1, 2**63, -(2**63) - 1, 10**400),
    *("", " ", "0", "-1", "1.005", "1e3", "1E+999999", "NaN", "Infinity", "1_0", "١٢", "9" * 5000),
    *("true", "eur", "ßs", "XXX", ":", "a:b", "\x00", "\ud800", "'; --", "é" * 300, "pay_1"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
]
EDGE_CASE_BYTES = [b"", b"\x00", b"\xff", b'"', b"\\", b"{", b"]", b",", b"9" * 5000, b"[" * 5000]
EDGE_CASE_STRINGS = ["", " ", ",", "=", ".", "v1", "v1,", "t=", "t=1", "-", "9" * 5000, "²", "é"]


def iterate_json_locations(document):
    """Yield a `(container, key)` pair for each value in the JSON `document`."""
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from iterate_json_locations(document[key])


def mutate_json_values(random, body):
    """Return `body` as valid JSON with up to three values replaced, copied or removed."""
    document = json.loads(body)
    for _ in range(random.randint(1, 3)):
        if locations := list(iterate_json_locations(document)):
            (container, key), (source_container, source_key) = random.choices(locations, k=2)
            choice = random.random()
            if choice < 0.15:
                del container[key]
            else:
                value = (
                    source_container[source_key]
                    if choice < 0.3
                    else random.choice(EDGE_CASE_VALUES)
                )
                container[key] = json.loads(json.dumps(value))
    return json.dumps(document).encode()


def splice_text(random, text, replacements):
    start = random.randint(0, len(text))
    end = start + random.choice([0, 1, 1, 8, len(text)])
    return text[:start] + random.choice(replacements) + text[end:]


def mutate_body(random, body):
    return (
        mutate_json_values(random, body)
        if random.random() < 0.8
        else splice_text(random, body, EDGE_CASE_BYTES)
    )


def mutate_headers(random, headers):
    name = random.choice(list(headers))
    remaining_headers = {
        header_name: value for header_name, value in headers.items() if header_name != name
    }
    if random.random() < 0.2:
        return remaining_headers
    return remaining_headers | {name: splice_text(random, headers[name], EDGE_CASE_STRINGS)}
