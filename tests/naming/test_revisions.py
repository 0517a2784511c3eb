"""The Hub cache's snapshots and refs, as the Hub's own client reads them."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from fixtures import servers, tiny
from tests.runtimes.depot import Depot

OLD, NEW = "a" * 40, "b" * 64


@pytest.fixture
def depot(tmp_path):
    servers.library("huggingface_hub")
    return Depot(tmp_path / "root")


def install(depot, *revisions, seed=0):
    depot.models["acme/tiny"] = replace(depot.safetensors(seed=seed), revisions=revisions)
    assert not depot.reconcile()
    return Path(depot.models["acme/tiny"].path)


def answers(depot):
    from huggingface_hub import errors, snapshot_download

    found = {}
    for revision in ("main", OLD, NEW, "v1", "v1/rc", "refs/pr/1"):
        try:
            path = snapshot_download(
                "acme/tiny", revision=revision, cache_dir=depot.hub, local_files_only=True
            )
        except errors.LocalEntryNotFoundError:
            continue
        except IsADirectoryError:  # `v1`, where there is a `v1/rc`
            continue
        found[revision] = Path(path).resolve()
    return found


def test_a_revision_answers_for_as_long_as_it_is_the_installed_models(depot):
    tree = install(depot, OLD, "refs/pr/1", "v1/rc")
    assert answers(depot) == dict.fromkeys(["main", OLD, "v1/rc", "refs/pr/1"], tree)
    tree = install(depot, NEW, "v1", seed=1)
    assert answers(depot) == dict.fromkeys(["main", NEW, "v1"], tree)
    assert install(depot, OLD, seed=1) == tree and list(answers(depot)) == ["main", OLD]
    (depot.hub / "models--acme--tiny/snapshots" / OLD).unlink()
    depot.reconcile()
    assert list(answers(depot)) == ["main", OLD]
    depot.models.clear()
    depot.reconcile()
    assert not list(depot.hub.iterdir())


def test_somebody_elses_revision_is_left_alone(depot):
    install(depot)
    repo = depot.hub / "models--acme--tiny"
    theirs = tiny.write(repo / "snapshots" / OLD / "config.json", "{}").parent
    tiny.write(repo / "refs/v1", OLD)
    tree = install(depot, OLD, "v1", "refs/pr/1", seed=1)
    assert answers(depot) == {"main": tree, "refs/pr/1": tree, OLD: theirs, "v1": theirs}
    assert f"at {OLD} is not ours" in depot.said("hub-cache")
    depot.models.clear()
    depot.reconcile()
    assert answers(depot) == {OLD: theirs, "v1": theirs}
