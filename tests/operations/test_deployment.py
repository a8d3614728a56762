"""The files in `deploy/` are consistent with the CLI, and the proxy exposes only webhooks."""

import re
import shlex

import aiohttp
import pytest
import yaml
from yarl import URL

from ledgerhook.cli.main import build_app
from ledgerhook.cli.processes import parse_queue_options
from ledgerhook.local.child_processes import ChildProcess
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from tests.harness import AppHarness
from tests.operations.support import (
    REPOSITORY_ROOT,
    find_free_port,
    get_http_status,
    run_subprocess,
    wait_for_port,
)
from tests.programs import find_program_or_skip
from tests.support import PAID_ORDER_BALANCES, create_stripe_payment

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


def load_manifests(name):
    documents = yaml.safe_load_all((DEPLOY_DIRECTORY / f"kubernetes/{name}.yaml").read_text())
    return {
        document["metadata"]["name"]: document["spec"]
        for document in documents
        if "spec" in document
    }


def parse_options(arguments):
    return build_app().parse_args(arguments, exit_on_error=False)[1].arguments


def test_compose_file_uses_valid_commands():
    services = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"]
    command_lines = {
        name: service["command"] for name, service in services.items() if "env_file" in service
    }
    parsed_options = {
        name: parse_options(shlex.split(command)) for name, command in command_lines.items()
    }
    assert parsed_options["ingress"]["ingress_only"]


def test_every_queue_has_one_pool_that_autoscales_on_its_backlog():
    served_queues = []
    for name, deployment in load_manifests("workers").items():
        parsed_options = parse_options(deployment["template"]["spec"]["containers"][0]["args"])
        queues = parse_queue_options(
            parsed_options.get("queues", ()), parsed_options.get("except_queues", ())
        )
        query = load_manifests("autoscaling")[name]["triggers"][0]["metadata"]["query"]
        negation, pattern = re.search(r'\{queue(!?)[=~]+"(.+)"\}', query).groups()
        assert queues == sorted(
            queue for queue in QUEUES if bool(re.fullmatch(pattern, queue)) != bool(negation)
        )
        served_queues += queues
    assert sorted(served_queues) == sorted(QUEUES)


@pytest.fixture
async def proxy_url(harness, tmp_path):
    """The URL of a loopback nginx with the example config. Its upstream also has the admin API."""
    nginx, port = find_program_or_skip("nginx"), find_free_port()
    await run_subprocess(
        *(find_program_or_skip("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes"),
        *("-subj", "/CN=test", "-keyout", tmp_path / "privkey.pem"),
        *("-out", tmp_path / "fullchain.pem"),
    )
    example_config = (DEPLOY_DIRECTORY / "nginx.conf").read_text()
    for original_text, replacement_text in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:8081": harness.url.removeprefix("http://"),
        "/etc/ssl/ledgerhook": str(tmp_path),
    }.items():
        assert original_text in example_config
        example_config = example_config.replace(original_text, replacement_text)
    temp_path_types = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_directives = "".join(
        f"{path_type}_temp_path {path_type};" for path_type in temp_path_types
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} "
        f"http {{ access_log off; {temp_directives}\n{example_config} }}"
    )
    with ChildProcess([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as child:
        await wait_for_port(child, port)
        yield f"https://127.0.0.1:{port}"


async def test_proxy_forwards_only_webhooks(harness, stripe, proxy_url):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as http:
        proxy_harness = AppHarness(harness.services, proxy_url, http)
        await proxy_harness.deliver_webhooks(*(await create_stripe_payment(harness, stripe))[2])
        assert await get_http_status(proxy_harness, f"{proxy_url}/v1/webhooks/stripe") == 403
        return_page_url = f"{proxy_url}/v1/webhooks/checkout/return"
        assert await get_http_status(proxy_harness, return_page_url) == 200
        for path in ("/v1/admin/orders", "/console/sign-in", "/v1/webhooks/../admin/orders"):
            for method in ("GET", "POST"):
                assert (
                    await get_http_status(
                        proxy_harness, URL(proxy_url + path, encoded=True), method
                    )
                    == 404
                )
    assert await harness.get_balances() == PAID_ORDER_BALANCES
