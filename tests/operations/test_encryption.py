"""Nonces do not repeat, and the format of an encrypted value stays that of 0.1.0."""

import hashlib
import os
import secrets
import time

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ledgerhook.processor.base.encryption import Cipher

KEY = bytes(range(32))


def generate_nonces(count):
    return [int.from_bytes(Cipher([KEY]).encrypt_value(b"", "row")[4:16]) for _ in range(count)]


def test_nonces_are_consecutive_across_ciphers_and_wrap_around(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1)
    monkeypatch.setattr(secrets, "randbelow", lambda modulus: modulus - 2)
    assert generate_nonces(4) == [2**96 - 2, 2**96 - 1, 0, 1]


def test_forked_or_restored_process_starts_a_new_counter(monkeypatch):
    nonces = []
    for process_id, second in [(1, 2), (2, 2), (2, 3), (2, 2)]:
        monkeypatch.setattr(os, "getpid", lambda value=process_id: value)
        monkeypatch.setattr(time, "time", lambda value=second: value)
        nonces += generate_nonces(1)
    assert len({nonce >> 32 for nonce in nonces}) == 4


def test_value_decrypts_with_the_released_algorithm():
    value = Cipher([KEY]).encrypt_value(b"secret", "row")
    assert value[:4] == hashlib.sha256(KEY).digest()[:4]
    assert AESGCM(KEY).decrypt(value[4:16], value[16:], b"row") == b"secret"
