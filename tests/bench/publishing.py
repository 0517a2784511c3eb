"""`publish` against `oras push`, each into an empty registry on loopback."""

import os

from fixtures.registry import Registry
from modelintake.system.files import remove_tree
from tests.bench.copying import GB, Delivery
from tests.bench.measure import compare, in_turns, report, timed
from tests.support import COMMAND, Box, program


def publish(top):
    delivery = Delivery(top, ["a.safetensors"], 2 * GB)
    delivery.ours()
    box = Box(top / "root")
    name = box.one("list")["name"]
    with Registry(top / "registry") as registry:
        box.policy(registries=[registry.rules])

        def afresh(*command, **options):
            remove_tree(registry.storage)
            remove_tree(box.state / "published")
            os.sync()
            cost = timed(*command, **options)
            assert registry.manifest(f"{name}:latest")
            return cost

        push = (program("oras"), "push", "--plain-http", f"{registry.host}/{name}:latest")
        ours, theirs = in_turns(
            lambda: afresh(COMMAND, "--root", box.root, "publish"),
            lambda: afresh(*push, "a.safetensors", "model.sig", cwd=delivery.folder),
            rounds=3,
        )
    compare("publish 2 GB / oras push", ours, theirs, most=1.2)
    report("  memory in MB", ours.megabytes, most=100)
