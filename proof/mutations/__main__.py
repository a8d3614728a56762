import argparse
import asyncio
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import asyncpg

from ledgerhook.local.child_processes import create_temporary_directory
from ledgerhook.local.instances import run_private_servers
from proof import mutations as mutations_package
from proof.mutations.catalog import ALL_MUTATIONS, MUTATIONS_BY_SUBJECT
from proof.mutations.mutation import REPOSITORY_ROOT, OutdatedEditError
from proof.mutations.runner import run_tests

INJECTED_ERROR_TESTS = {
    "tests/sql/test_verify.py",
    "tests/proof/test_simulator.py::test_comparison_detects_every_injected_error",
}
_TIMEOUT_PER_TEST_SECONDS = 120


def main():
    parser = argparse.ArgumentParser(prog="make guards", description=mutations_package.__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"part of a name, or one of {', '.join(MUTATIONS_BY_SUBJECT)}"
    )
    parser.add_argument("--list", action="store_true", help="show each mutation and its test")
    parser.add_argument("--jobs", type=int, default=min(8, os.cpu_count() or 1))
    arguments = parser.parse_args()
    mutations = select_mutations(arguments.names, parser)
    if arguments.list:
        for mutation in mutations:
            print(f"{mutation.name}\t{mutation.test_id}")
        return 0

    with (
        run_private_servers(durable=False) as private_servers,
        create_temporary_directory() as temporary_directory,
        ThreadPoolExecutor(arguments.jobs) as pool,
    ):
        servers = SimpleNamespace(
            database_url=private_servers.database_url, redis_url=private_servers.redis_url
        )
        baseline_root = copy_repository(temporary_directory.resolve() / "baseline")
        tests = {mutation.test_id for mutation in mutations} | (
            set() if arguments.names else INJECTED_ERROR_TESTS
        )
        if not check_baseline(pool, arguments.jobs, baseline_root, sorted(tests), servers):
            return 1
        if not arguments.names:
            print("`verify` and the simulator detect every injected ledger error.")
        caught_count = 0
        verdicts = pool.map(partial(run_mutation, baseline_root, servers), mutations)
        for mutation, (verdict, detail) in zip(mutations, verdicts, strict=True):
            caught_count += verdict == "caught"
            print(
                f"{verdict:7}{mutation.name:48} {detail[: 70 if verdict == 'caught' else None]}",
                flush=True,
            )
    print(f"{caught_count} of {len(mutations)} mutations were caught.")
    return int(caught_count < len(mutations))


def select_mutations(names, parser):
    def find_mutations(name):
        matches = MUTATIONS_BY_SUBJECT.get(name) or [
            mutation for mutation in ALL_MUTATIONS if name in mutation.name
        ]
        return matches or parser.error(f"no mutation is named {name!r}; --list shows them")

    return list(
        dict.fromkeys(
            mutation for name in names or MUTATIONS_BY_SUBJECT for mutation in find_mutations(name)
        )
    )


def copy_repository(root):
    for directory in ("ledgerhook", "tests", "bench"):
        shutil.copytree(
            REPOSITORY_ROOT / directory, root / directory, ignore=lambda *_: ["__pycache__"]
        )
    shutil.copy(REPOSITORY_ROOT / "pyproject.toml", root)
    return root


def check_baseline(pool, job_count, root, tests, servers):
    print("Running the tests on the unmutated code...", flush=True)
    shards = filter(None, (tests[start::job_count] for start in range(job_count)))
    outcomes = pool.map(lambda shard: run_and_clean_up(root, shard, servers), shards)
    problems = [line for outcome in outcomes for line in outcome.errors + outcome.failures]
    for line in problems:
        print(f"FAILS on the unmutated code: {line}")
    return not problems


def run_mutation(baseline_root, servers, mutation):
    root = shutil.copytree(
        baseline_root, baseline_root.with_name(f"mutated-{mutation.name}"), copy_function=os.link
    )
    try:
        mutation.apply_edits(root)
        outcome = run_and_clean_up(root, [mutation.test_id], servers)
    except OutdatedEditError as error:
        return "ERROR", str(error)
    finally:
        shutil.rmtree(root)
    if outcome.errors:
        return "ERROR", outcome.errors[0]
    if outcome.failures:
        return "caught", outcome.failures[0].partition(": ")[2]
    return "MISSED", f"{mutation.test_id} passes on the mutated code"


def run_and_clean_up(root, tests, servers):
    outcome = run_tests(root, tests, servers, _TIMEOUT_PER_TEST_SECONDS * len(tests))
    asyncio.run(drop_databases(servers.database_url, f"test_{outcome.pid}_"))
    return outcome


async def drop_databases(url, prefix):
    conn = await asyncpg.connect(url)
    try:
        for (name,) in await conn.fetch("SELECT datname FROM pg_database"):
            if name.startswith(prefix):
                await conn.execute(f"DROP DATABASE {name} (FORCE)")
    finally:
        await conn.close()


sys.exit(main())
