"""`APP_DATA_ENCRYPTION_KEY` accepts standard and URL-safe base64."""

import base64

import pytest
from pydantic import SecretStr

from ledgerhook.processor.base.settings import decode_keys


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encode_key", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_key_decodes_from_either_base64_alphabet(encode_key):
    expected_key = base64.b64decode("+/" * 21 + "A=")
    assert decode_keys(SecretStr(encode_key(expected_key).decode())) == [expected_key]
