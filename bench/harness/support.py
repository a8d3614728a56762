"""Helpers shared by the setup of Ledgerhook and of the peer."""

import socket
import time

import asyncpg
import uvloop

from bench.harness.load import BenchmarkError

PREALLOCATED_WAL_FILE_COUNT = 64


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, description, *, timeout_seconds=120, interval_seconds=0.02):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(interval_seconds)


def wait_until_listening(child, port):
    def is_listening():
        if not child.is_running:
            raise BenchmarkError(f"{child.process.args} exited with {child.process.returncode}")
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening, f"port {port} to open")


def execute_sql(database_url, statement, *arguments):
    """Execute `statement` and return the first column of its first row."""

    async def fetch_value():
        connection = await asyncpg.connect(database_url)
        try:
            return await connection.fetchval(statement, *arguments)
        finally:
            await connection.close()

    return uvloop.run(fetch_value())


def preallocate_wal_files(database_url):
    """Preallocate WAL files, as a long-running server has.

    A new server must create each file on demand, which blocks every commit.
    """
    for _ in range(PREALLOCATED_WAL_FILE_COUNT):
        execute_sql(database_url, "SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
    execute_sql(database_url, "CHECKPOINT")


def assert_equal(description, actual, expected):
    if actual != expected:
        raise BenchmarkError(f"{description}: expected {expected}, got {actual}")
