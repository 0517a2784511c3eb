"""Past a limit comes `over-limit`, within 1 GB of memory. `make bench` shows how soon."""

import shutil

import pytest

from fixtures import oversize


@pytest.mark.parametrize("build", oversize.CASES, ids=lambda build: build.__name__)
@pytest.mark.slow
def test_past_a_limit(box, tmp_path, build):
    build(tmp_path / "delivery")
    document = box.json("check", tmp_path / "delivery", prefix=oversize.CAP)
    shutil.rmtree(tmp_path / "delivery")
    findings = [
        *document["notices"],
        *(item for result in document["results"] for item in result["findings"]),
    ]
    assert [item for item in findings if item["code"] == "over-limit" and "memory" not in item["message"]], (
        findings
    )
    assert {result["verdict"] for result in document["results"]} <= {"quarantined"}
