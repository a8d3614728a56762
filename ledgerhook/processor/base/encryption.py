"""Encryption at rest. An encrypted value is a 4-byte key tag, a nonce and AES-GCM ciphertext."""

import hashlib
import itertools
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

TAG_BYTES = 4
_NONCE_BYTES = 12
_NONCE_MODULUS = 256**_NONCE_BYTES
_HEADER_BYTES = TAG_BYTES + _NONCE_BYTES


class UnknownKeyError(Exception):
    def __init__(self) -> None:
        super().__init__(
            "APP_DATA_ENCRYPTION_KEY lacks the key that stored data was encrypted with"
        )


@lru_cache(maxsize=1)
def _get_nonce_counter(_process_id: int, _second: float) -> Iterator[int]:
    """Return a counter with a random start, which is replaced when either argument changes.

    A fork repeats no nonce, and a memory snapshot none once its clock has left that second.
    """
    return itertools.count(secrets.randbelow(_NONCE_MODULUS))


def _generate_nonce() -> bytes:
    """Return the next value of this process's counter.

    Among N random nonces, one repeats with probability N^2 / 2^97, which limits a key to 2^32
    values. N nonces from C counters repeat only if two ranges overlap: at most C * N / 2^96.
    """
    counter = _get_nonce_counter(os.getpid(), time.time() // 1)
    return int.to_bytes(next(counter) % _NONCE_MODULUS, _NONCE_BYTES)


class Cipher:
    """Encrypts with the first of `keys` and decrypts with any of them.

    `row_key` is the primary key of the row that stores the value. It is authenticated, so a value
    copied into another row fails to decrypt.
    """

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._ciphers = {hashlib.sha256(key).digest()[:TAG_BYTES]: AESGCM(key) for key in keys}
        self.newest_tag = next(iter(self._ciphers))

    @property
    def tags(self) -> list[bytes]:
        return list(self._ciphers)

    def encrypt_value(self, plaintext: bytes, row_key: str) -> bytes:
        nonce = _generate_nonce()
        cipher = self._ciphers[self.newest_tag]
        return self.newest_tag + nonce + cipher.encrypt(nonce, plaintext, row_key.encode())

    def decrypt_value(self, encrypted_value: bytes, row_key: str) -> bytes:
        cipher = self._ciphers.get(encrypted_value[:TAG_BYTES])
        if cipher is None:
            raise UnknownKeyError
        nonce = encrypted_value[TAG_BYTES:_HEADER_BYTES]
        return cipher.decrypt(nonce, encrypted_value[_HEADER_BYTES:], row_key.encode())
