"""A box with only the core package, whose power is cut during intakes."""

import time

import pytest

from tests.vm.conftest import checksummed, stick, wait_for

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("cut", [*(pytest.param(cut, marks=pytest.mark.extended) for cut in range(4)), 4])
def test_a_power_cut_loses_nothing_that_was_accepted(core_box, content, cut):
    appliance = core_box
    names = {f"cut{cut}-{number}" for number in range(3)}
    for seed, name in enumerate(sorted(names), 200 + 10 * cut):
        checksummed(content, name, seed)
    image = stick(content)
    appliance.run("sync")
    appliance.forget()
    appliance.insert(image)
    appliance.until("verdict")
    time.sleep(cut * 0.9)
    reported = {name for name, verdict in appliance.verdicts().items() if verdict == "accepted"}
    appliance.cut_power()
    appliance.power_on(**({"ATSTART": image} if cut == 4 else {}))
    appliance.wait_until_up()
    if cut == 4:  # a stick that is present at start is read, which finishes the job
        wait_for(lambda: "3 accepted" in appliance.status() and "Safe to" in appliance.status())
        appliance.assert_no_mount()
        appliance.pull("ATSTART")
    assert reported and reported <= {result["name"] for result in appliance.json("list")["results"]}
    assert appliance.json("verify")["problems"] == []
    assert appliance.run("ls -A /var/lib/modelintake/private/staging").stdout == ""
