"""Each secret can be read from the file that its `_FILE` variable names."""

import pytest

from ledgerhook.client import Ledgerhook, LedgerhookError
from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.base.settings import read_settings
from tests.harness import ENCRYPTION_KEY, build_environment

SECRETS = {
    "DATABASE_URL": "postgresql://user:hunter2@127.0.0.1/ledgerhook",
    "REDIS_URL": "redis://:hunter2@127.0.0.1",
    "APP_DATA_ENCRYPTION_KEY": ENCRYPTION_KEY,
}


@pytest.fixture
def write_secret_file(monkeypatch, tmp_path):
    def write_file(variable, content):
        (tmp_path / variable).write_bytes(content)
        monkeypatch.setenv(f"{variable}_FILE", str(tmp_path / variable))
        monkeypatch.setenv(variable, "")

    for variable, secret in SECRETS.items():
        write_file(variable, secret.encode())
    return write_file


@pytest.mark.parametrize("template", ["{}", "{}\n", "\ufeff{} \r\n\r\n"])
def test_secret_file_is_read_without_surrounding_whitespace(write_secret_file, template):
    for variable, secret in SECRETS.items():
        write_secret_file(variable, template.format(secret).encode())
    assert SECRETS.items() <= build_environment(read_settings()).items()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"\n", "exactly one line"),
        (b"redis://a\nhunter2", "exactly one line"),
        ("redis://:hunter2@a".encode("utf-16"), "not UTF-8"),
        (b"hunter2", "must be a URL"),
    ],
)
def test_invalid_file_is_reported_without_its_content(write_secret_file, content, expected_message):
    write_secret_file("REDIS_URL", content)
    with pytest.raises(SetupError, match=f"^REDIS_URL_FILE: .*{expected_message}") as error:
        read_settings()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("variable", "expected_message"),
    [
        ("REDIS_URL", "REDIS_URL and REDIS_URL_FILE are both set; unset one"),
        ("REDIS_URL_FILE", "REDIS_URL_FILE: cannot read the file: No such file or directory"),
    ],
)
def test_conflict_or_missing_file_is_an_error(
    write_secret_file, monkeypatch, variable, expected_message
):
    monkeypatch.setenv(variable, SECRETS["REDIS_URL"])
    with pytest.raises(SetupError, match=f"^{expected_message}$"):
        read_settings()


async def test_client_reads_its_api_key_from_a_file(harness, write_secret_file, monkeypatch):
    write_secret_file("LEDGERHOOK_API_KEY", f"{harness.api_key}\n".encode())
    async with Ledgerhook(harness.url) as client:
        assert (await client.request("GET", "/status"))["mode"] == "test"
    monkeypatch.setenv("LEDGERHOOK_API_KEY", harness.api_key)
    with pytest.raises(LedgerhookError, match="both set"):
        Ledgerhook(harness.url)
