import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

from ledgerhook.local.errors import LocalServerError
from ledgerhook.local.instances import run_private_servers


def execute_sql(servers, statement):
    psql_command = [servers.postgres.bin_dir / "psql", "-XAtc", statement, servers.database_url]
    return subprocess.run(psql_command, capture_output=True, text=True, check=True).stdout.strip()


def is_process_alive(pid):
    ps_result = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    )
    return ps_result.stdout.strip()[:1] not in ("", "Z")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A path that exceeds the socket path limit, needs quoting and has a private parent."""
    return tmp_path_factory.mktemp("kept") / ("long, with spaces " * 6)


def test_servers_are_accessible_only_to_current_user(data_directory):
    with run_private_servers(data_directory, durable=False) as servers:
        assert execute_sql(servers, "SHOW listen_addresses") == ""
        assert redis.Redis.from_url(servers.redis_url).config_get("port") == {"port": "0"}
        for socket_path in (servers.postgres.socket_dir, servers.redis.socket_path):
            assert stat.S_IMODE(socket_path.parent.stat().st_mode) == 0o700


def test_committed_data_survives_crash_and_restart(data_directory):
    with run_private_servers(data_directory, durable=False) as servers:
        execute_sql(servers, "CREATE TABLE notes AS SELECT 'kept' AS note")
        for server in (servers.postgres, servers.redis):
            pid = server.pid
            server.kill()
            assert not is_process_alive(pid)
            server.start()
        assert "automatic recovery" in servers.postgres.log_path.read_text()
        assert redis.Redis.from_url(servers.redis_url).ping()
        pids = [servers.postgres.pid, servers.redis.pid]
    assert not any(map(is_process_alive, pids))
    with run_private_servers(data_directory) as servers:
        assert execute_sql(servers, "SELECT note FROM notes") == "kept"
        assert execute_sql(servers, "SHOW fsync") == "on"
        assert execute_sql(servers, "SHOW server_encoding") == "UTF8"


def test_data_directory_is_locked_while_in_use(data_directory):
    with run_private_servers(data_directory, durable=False) as servers:
        with pytest.raises(LocalServerError, match="in use"), run_private_servers(data_directory):
            pass
        assert execute_sql(servers, "SELECT 1") == "1"


def test_server_startup_failure_is_reported_in_one_line(tmp_path):
    (tmp_path / "servers/postgres/data").mkdir(parents=True)
    with pytest.raises(LocalServerError) as error_info, run_private_servers(tmp_path):
        pass
    assert str(error_info.value).startswith("PostgreSQL did not start: ")
    assert "postgresql.conf" in str(error_info.value)
    assert "\n" not in str(error_info.value)


PARENT_SCRIPT = """
import time
from ledgerhook.local.instances import run_private_servers
with run_private_servers(durable=False) as servers:
    print(servers.postgres.pid, servers.redis.pid, servers.redis.log_path.parent, flush=True)
    time.sleep(60)
"""


def test_servers_and_directory_are_cleaned_up_when_parent_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT], stdout=subprocess.PIPE, text=True
    ) as parent_process:
        *pids, directory = parent_process.stdout.readline().strip().split(maxsplit=2)
        assert all(map(is_process_alive, pids))
        parent_process.kill()
    deadline = time.monotonic() + 30
    while (
        any(map(is_process_alive, pids)) or Path(directory).exists()
    ) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_process_alive, pids))
    assert not Path(directory).exists()
