"""PostgreSQL and Redis for the tests: containers if Docker is available, else private servers."""

import os
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from ledgerhook.local.instances import run_private_servers


@contextmanager
def run_test_servers():
    """Yield an object with `database_url` (for a superuser) and `redis_url`."""
    with (
        _run_containers()
        if _is_docker_available()
        else run_private_servers(durable=False) as servers
    ):
        yield servers


def _is_docker_available():
    if not (os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()):
        return False
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except docker.errors.DockerException, OSError:
        return False


@contextmanager
def _run_containers():
    from testcontainers.community.postgres import PostgresContainer
    from testcontainers.community.redis import RedisContainer

    # The oldest supported versions of PostgreSQL and Redis.
    postgres = PostgresContainer("postgres:15", driver=None)
    postgres.with_command("postgres --fsync=off --max_connections=200")
    with postgres, RedisContainer("redis:7") as redis:
        yield SimpleNamespace(
            database_url=postgres.get_connection_url(),
            redis_url=f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}",
        )
