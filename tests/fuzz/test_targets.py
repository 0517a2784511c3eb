"""The fuzzer's starting points still run, and what it found stays mended."""

import base64

import pytest

from modelintake.core.errors import UsageError
from modelintake.trust.keys import read_keys
from tests.fuzz.targets import SEEDS


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
def test_no_seed_and_no_beginning_of_one_raises(target):
    for seed in SEEDS[target]:
        for length in (*range(0, len(seed), 1 + len(seed) // 20), len(seed)):
            assert target(seed[:length]) is None


def test_an_ssh_key_with_a_compressed_point():
    fields = b"ecdsa-sha2-nistp256", b"nistp256", b"\x02" + bytes(32)
    blob = b"".join(len(field).to_bytes(4) + field for field in fields)
    with pytest.raises(UsageError, match="damaged"):
        read_keys("a", fields[0] + b" " + base64.b64encode(blob), "a.pub")
