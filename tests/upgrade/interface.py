"""Collect a checkout's public and stored names, in one form for the release and for today."""

import ast
import json
import re
from collections import defaultdict
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.upgrade.installation import RELEASE_DIRECTORY, poll_until

SNAPSHOT_PATH = RELEASE_DIRECTORY / "names.json"
COLUMNS_QUERY = """
SELECT format('%s.%s %s', table_name, column_name, udt_name)
FROM information_schema.columns WHERE table_schema = 'public'
"""
# Columns that an INSERT of a released process would have to fill.
REQUIRED_COLUMNS_QUERY = """
SELECT table_name, coalesce(array_agg(column_name::text) FILTER (
    WHERE is_nullable = 'NO' AND column_default IS NULL AND is_identity = 'NO'
      AND is_generated = 'NEVER'), '{}')
FROM information_schema.columns WHERE table_schema = 'public' GROUP BY 1
"""


def list_source_nodes(checkout):
    paths = sorted((checkout / "ledgerhook").rglob("*.py"))
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def list_strings(node):
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


class Interface:
    """`names` may only grow, and each entry of `required_inputs` may only shrink."""

    def __init__(self, installation):
        self.installation = installation
        self.source_nodes = list_source_nodes(installation.checkout)
        self.names = defaultdict(set)
        self.required_inputs = {}
        self.json_models = []

    async def collect_all(self):
        installation = self.installation
        script = Path(__file__).with_name("introspection.py")
        introspected = json.loads(await installation.run_python(script))
        self.names |= {category: set(names) for category, names in introspected["names"].items()}
        self.required_inputs |= introspected["required_inputs"]
        self.json_models = introspected["json_models"]
        self._collect_from_files()
        await installation.run_command("migrate")
        await installation.create_api_key()
        await self._collect_schema()
        async with installation.run_server(), installation.run_process("working", "worker"):
            async with aiohttp.request("GET", f"{installation.url}/openapi.json") as response:
                document = await response.json()
            self._collect_openapi(document)
            await self._collect_derived_error_codes(document)
            await self._collect_queues()
            await self._collect_metrics()
        return self

    def _collect_from_files(self):
        for category, file_pattern, name_pattern in [
            ("checks", "ledgerhook/**/checks/*.sql", r"^-- name: (\w+)"),
            ("alerts", "deploy/alerts.yaml", r"alert: (\w+)"),
        ]:
            for path in self.installation.checkout.glob(file_pattern):
                self.names[category].update(re.findall(name_pattern, path.read_text(), re.M))

    async def _collect_schema(self):
        fetch_column = self.installation.fetch_column
        self.names["columns"].update(await fetch_column(COLUMNS_QUERY))
        self.names["migrations"].update(await fetch_column("SELECT name FROM schema_migrations"))
        for table, columns in await self.installation.fetch_rows(REQUIRED_COLUMNS_QUERY):
            self.required_inputs[f"table {table}"] = columns

    def _collect_openapi(self, document):
        schemas = document["components"]["schemas"]
        for section in ("paths", "webhooks"):
            for path, operations in document[section].items():
                for method, operation in operations.items():
                    location = f"{method.upper()} {path}"
                    self._collect_operation(location, operation, schemas, section == "paths")
        self.names["event_types"].update(document["webhooks"])

    def _collect_operation(self, location, operation, schemas, is_inbound):
        names = self.names["openapi"]
        names.add(f"{location} id={operation.get('operationId')} security={operation['security']}")
        required = self.required_inputs[location] = []
        for parameter in operation["parameters"]:
            name = f"{parameter['in']}:{parameter['name']}"
            self._collect_json_schema(f"{location} {name}", parameter["schema"], schemas, True)
            if parameter["required"]:
                required.append(name)
        body = operation.get("requestBody", {})
        if body.get("required"):
            required.append("body")
        for content in body.get("content", {}).values():
            self._collect_json_schema(f"{location} body", content["schema"], schemas, is_inbound)
        for status, response in operation["responses"].items():
            for media_type, content in response.get("content", {}).items():
                name = f"{location} {status} {media_type}"
                self._collect_json_schema(name, content["schema"], schemas, False)

    def _collect_json_schema(self, location, schema, schemas, is_request):
        names = self.names["openapi"]
        if isinstance(schema, bool):
            return
        if reference := schema.get("$ref", "").rpartition("/")[2]:
            names.add(f"{location} schema={reference}")
            if (usage := f"{reference} in={'request' if is_request else 'response'}") not in names:
                names.add(usage)
                self._collect_json_schema(reference, schemas[reference], schemas, is_request)
        names.update(f"{location} {k}={schema[k]}" for k in ("type", "default") if k in schema)
        values = [schema["const"]] if "const" in schema else schema.get("enum", ())
        names.update(f"{location} value={value}" for value in values)
        if not is_request:
            names.update(f"{location}.{field} present" for field in schema.get("required", ()))
        elif "properties" in schema:
            self.required_inputs[location] = schema.get("required", [])
        children = [(f".{field}", child) for field, child in schema.get("properties", {}).items()]
        names.update(location + suffix for suffix, _ in children)
        children += [("", child) for key in ("anyOf", "oneOf") for child in schema.get(key, ())]
        children += [("[]", schema[k]) for k in ("items", "additionalProperties") if k in schema]
        for suffix, child in children:
            self._collect_json_schema(location + suffix, child, schemas, is_request)

    async def _collect_derived_error_codes(self, document):
        """These codes are derived from names in the source, so only a response shows them."""
        call_api = self.installation.call_api
        await call_api("PUT", "/funds/existing", {"currency": "EUR"})
        plan = {"prices": {"EUR": 100}, "period_days": 30, "on_sale": False}
        await call_api("PUT", "/plans/retired", plan)
        quote = {"customer_id": "ann", "operation": "goods", "currency": "EUR"}
        requests = [
            ("POST", "/quotes", quote | {"subtotal_minor": 100, "promo_code": "missing"}),
            ("POST", "/quotes", quote | {"operation": "purchase", "plan": "retired"}),
            ("GET", "/funds/existing/movements/missing", None),
        ]
        for resource, action in [("cart", "purchase"), ("checkout-session", "confirm")]:
            body = {"operation": "goods", "currency": "EUR", "subtotal_minor": 100}
            draft = await call_api("PUT", f"/customers/ann/{resource}", body)
            await call_api("POST", f"/{resource}s/{draft['id']}/cancel")
            requests.append(("POST", f"/{resource}s/{draft['id']}/{action}", {}))
        for template, operations in document["paths"].items():
            path = template.removeprefix("/v1/admin").replace("{currency}", "EUR")
            path = re.sub(r"{\w+}", "missing", path)
            for method in operations.keys() - {"put"}:
                body = {"reason": "missing"} if "requestBody" in operations[method] else None
                if method == "get" or "missing" in path:
                    requests.append((method.upper(), path, body))
        for method, path, body in requests:
            status, response = await self.installation.send_request(method, path, body)
            if status in (404, 409):
                path = re.sub(r"/[a-z]+_\w{20,}", "/cancelled", path)
                self.names["derived_error_codes"].add(f"{method} {path} {response['code']}")

    async def _collect_queues(self):
        async def get_status_after_all_tasks():
            status = await self.installation.call_api("GET", "/status")
            job_ids = await self.installation.fetch_column(
                "SELECT id FROM jobs WHERE queue = 'commerce_maintenance'"
            )
            self.names["maintenance_tasks"].update(job_ids, status["upkeep"])
            return job_ids and len(status["upkeep"]) == len(job_ids) and status

        self.names["queues"].update((await poll_until(get_status_after_all_tasks))["queues"])

    async def _collect_metrics(self):
        names, call_api = self.names["metrics"], self.installation.call_api
        # A gauge has labels only while it has samples: open a case and pause a provider.
        await call_api("PUT", "/providers/bank", {"kind": "manual"})
        body = {"customer_id": "ann", "operation": "goods", "currency": "EUR"}
        order = await call_api("POST", "/orders", body | {"subtotal_minor": 1000})
        payment = await call_api("POST", f"/orders/{order['id']}/payments", {"provider": "bank"})
        await call_api("POST", f"/payments/{payment['id']}/approve", {"amount_minor": 900})
        await call_api("POST", "/providers/bank/pause", {})
        async with aiohttp.request("GET", self.installation.metrics_url) as response:
            families = text_string_to_metric_families(await response.text())
        for family in families:
            if family.name.startswith("ledgerhook_") and not family.name.endswith("_created"):
                names.add(f"{family.name} type={family.type}")
                for sample in family.samples if family.type == "gauge" else ():
                    names.update(f"{family.name} label={label}" for label in sample.labels)
        # Counters and histograms declare their labels: Counter(name, help, labels).
        for node in self.source_nodes:
            match node:
                case ast.Call(args=[ast.Constant(str(name)), _, labels]) if "ledgerhook_" in name:
                    names.update(f"{name} label={label}" for label in list_strings(labels))
