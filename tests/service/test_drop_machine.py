"""Writers play against a drop folder under a fake clock. The files, the intakes and `recover` are real."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random

import pytest

from fixtures import broken, tiny
from modelintake.core.errors import Declined
from modelintake.policy.schema import Drop
from modelintake.service.drop import machine
from modelintake.service.drop.judging import Turn
from modelintake.service.drop.machine import Phase
from modelintake.service.drop.memory import Memory
from modelintake.service.drop.watcher import DropFolder
from modelintake.service.logs import open_log
from modelintake.service.reporter import Reporter
from modelintake.system import owners
from modelintake.system.files import remove_tree
from modelintake.system.root import Root
from modelintake.upkeep import recovery
from tests.delivery import sticks
from tests.fleet.test_layouts import RAW, build
from tests.histories.driver import children_in_process
from tests.support import Box

SETTLE, PATIENCE = 5, 600
EXAMPLES = int(os.environ.get("MODELINTAKE_EXAMPLES", "45"))


class Clocked:
    """The daemon's work on its drop folder, in this process."""

    def __init__(self, path):
        self.root, self.now = Root.at(path), 0.0
        self.reporter = Reporter(self.root, open_log("text"))
        self.restart()

    def restart(self):
        self.folder = DropFolder(self.root.drop, Memory(self.root.private / "dropped.json"))

    def follow(self, **keys):
        policy = json.loads(self.root.policy.read_text()) | keys
        self.root.policy.write_text(json.dumps(policy))
        self.reporter.box.load_policy()

    def poll(self):
        self.folder.scan(self.reporter, self.now)
        self.folder.take(self.reporter, Turn())

    def wait(self, seconds):
        """With a scan at the start, once `settle` has passed, and at the end."""
        began = self.now
        for passed in sorted({0, min(SETTLE, seconds), seconds}):
            self.now = began + passed
            self.poll()

    def recovered(self):
        """The name and the bytes of each file that `recover` writes, of any intake."""
        store, found = self.reporter.store, set()
        for record in store.ledger.records():
            with tempfile.TemporaryDirectory() as out:
                try:
                    plan = recovery.plan(store, str(record.id))
                except Declined:
                    continue
                recovery.write(plan, Path(out), recovery.read(store, plan, Path(out)), lambda *_: None)
                found |= files(Path(out))
        return found

    def installed(self):
        return {
            model.name: {file.path: Path(model.path, file.path).read_bytes() for file in model.files}
            for model in self.reporter.store.ledger.installed()
        }


def files(folder):
    return {(str(p.relative_to(folder)), p.read_bytes()) for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def clocked(tmp_path_factory):
    """Gives a new box for each call."""
    top = tmp_path_factory.mktemp("clocked")
    Box(top / "new").policy(drop={"settle": f"{SETTLE}s", "patience": f"{PATIENCE}s"}, runtimes=[])
    with children_in_process(), ExitStack() as stack:

        def make():
            stack.close()
            stack.callback(remove_tree, shutil.copytree(top / "new", top / "root"))
            daemon = Clocked(top / "root")
            stack.enter_context(daemon.reporter.box)
            return daemon

        yield make


@pytest.fixture(scope="module")
def deliveries(tmp_path_factory):
    """Each by the path of its files, with the model that it must end as."""
    top = tmp_path_factory.mktemp("deliveries")
    model = dict(
        files(tiny.safetensors(top / "a", files={"vocab.txt": "".join(f"w{n}\n" for n in range(99))}))
    )
    gguf = tiny.gguf(top / "b.gguf", seed=1).read_bytes()
    pickle = broken.pickle(top / "c.bin").read_bytes() + bytes(range(256))
    others = {"tiny/pytorch_model.bin": pickle, "tiny/$RECYCLE.BIN/S-1/$R1.docx": b"a deleted letter"}
    return [
        ({f"tiny/{name}": data for name, data in model.items()} | others, {"tiny": model}),
        (model | {"letter.pdf": b"%PDF-1.7 a letter"}, {"model": model}),
        ({"b.gguf": gguf, "weights.pkl": pickle}, {"b": {"b.gguf": gguf}}),
    ]


def write(path, data, how, cut):
    """Copy one file. Wherever the writer may pause, yield how the file then is."""
    temporary = {"rsync": f".{path.name}.Ab12Cd", "browser": f"{path.name}.part"}.get(how)
    target = path.with_name(temporary or path.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    middle = int(len(data) * cut)
    with target.open("wb", buffering=0) as file:
        if how in ("length first", "end first"):
            file.truncate(len(data))
            yield "open"
        pieces = [(0, data[:middle]), (middle, data[middle:])]
        for offset, piece in reversed(pieces) if how == "end first" else pieces:
            os.pwrite(file.fileno(), piece, offset)
            yield "open"
    if temporary:
        yield "unnamed"
        target.rename(path)
    yield "done"


WAYS = ["plain", "rsync", "browser", "length first", "end first"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_no_finished_byte_is_lost(clocked, deliveries, monkeypatch, seed):
    """A writer on this machine may pause for ever. A share's cannot be seen, and has only `patience`."""
    random, daemon = Random(seed), clocked()
    delivery, models = deliveries[seed % len(deliveries)]
    if is_unseen := random.random() < 0.5:
        monkeypatch.setattr(owners, "is_being_written", lambda _: False)
    writers = {
        write(daemon.root.drop / name, delivery[name], random.choice(WAYS), random.random()): "done"
        for name in random.sample(sorted(delivery), len(delivery))
    }
    at_once, was_cut_off = random.choice([1, 1, 2]), False
    while writers:
        writer = random.choice(list(writers)[:at_once])
        writers[writer] = next(writer)
        if writers[writer] == "done":
            del writers[writer]
        if random.random() < 0.1:
            daemon.restart()
        pause = random.choice([0, 0, 1, SETTLE + 1, 15])
        if not is_unseen and "unnamed" not in writers.values() and random.random() < 0.15:
            pause = 3 * PATIENCE
            was_cut_off |= "open" not in writers.values() or any("/" not in name for name in delivery)
        daemon.wait(pause)
    for _ in range(3):
        daemon.wait(PATIENCE)
    left = files(daemon.root.drop)
    assert set(delivery.items()) <= left | daemon.recovered()
    assert not daemon.folder.is_open and not daemon.folder.lingers
    if not was_cut_off:  # no part of it was still and closed for `patience`, so it is one delivery
        assert daemon.installed() == models
        assert daemon.reporter.store.ledger.counts()["held"] == 0
        assert {name for name, _ in left} <= {"tiny/$RECYCLE.BIN/S-1/$R1.docx", "letter.pdf"}


def test_the_phases_follow_the_clock_and_the_writer():
    rules, arrival, seen = Drop(settle=SETTLE, patience=PATIENCE), None, []
    for now, stamp, writer in [
        *((0, 1, False), (4, 1, False), (5, 1, True), (9000, 1, True), (9001, 1, False)),
        *((9006, 1, False), (9601, 1, False), (9602, 2, False)),
    ]:
        arrival = machine.observe(arrival, stamp, now, rules, lambda answer=writer: answer)
        seen.append(arrival.phase(rules))
    assert seen == [
        *(Phase.CHANGING, Phase.CHANGING, Phase.WRITING, Phase.WRITING, Phase.CHANGING),
        *(Phase.SETTLED, Phase.OVERDUE, Phase.CHANGING),
    ]


def test_a_file_that_is_opened_after_its_verdict_stays_until_it_is_closed(clocked):
    daemon = clocked()
    model = tiny.gguf(daemon.root.drop / "a.gguf")
    daemon.wait(SETTLE)
    with model.open("r+b"):
        daemon.wait(2 * PATIENCE)
        assert model.exists() and list(daemon.installed()) == ["a"]
        whole = tiny.gguf(model, seed=1).read_bytes()
    daemon.wait(PATIENCE)
    assert not model.exists() and daemon.installed() == {"a": {"a.gguf": whole}}


def test_the_original_of_a_purged_file_stays(clocked):
    daemon = clocked()
    pickle = broken.pickle(daemon.root.drop / "a.pkl")
    daemon.wait(SETTLE)
    daemon.reporter.box.purge([1], None)
    daemon.wait(2 * PATIENCE)
    assert pickle.exists() and len(list(daemon.reporter.store.ledger.records())) == 1


def test_a_growth_that_follows_a_crash_still_replaces_its_first_part(clocked, monkeypatch):
    daemon = clocked()
    model = tiny.safetensors(daemon.root.drop / "tiny")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("modelintake.service.drop.clearing.removable", interrupt)
        daemon.wait(SETTLE)
    daemon.restart()
    tiny.write(model / "vocab.txt", "a\nb\n")
    daemon.wait(SETTLE)
    assert "vocab.txt" in daemon.installed()["tiny"]


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_slow_loose_file_holds_back_no_other_drop(clocked, tmp_path):
    daemon = clocked()
    drop = daemon.root.drop
    tiny.gguf(drop / "loose.gguf"), tiny.safetensors(drop / "folder", seed=1)
    for number, slow in enumerate(["video.mp4", "big.gguf", "SHA256SUMS", "README.md", "model.bin"] * 3):
        with (drop / slow).open("ab") as file:
            file.write(b"GGUF" + bytes(number))
        daemon.wait(0.5)
    assert set(daemon.installed()) == {"loose", "folder"}


def test_a_stream_of_photographs_is_left_alone_and_holds_back_no_model(clocked):
    daemon = clocked()
    tiny.gguf(daemon.root.drop / "a.gguf")
    for number in range(150):
        tiny.write(daemon.root.drop / f"IMG_{number}.jpg", b"\xff\xd8\xff\xe0")
        if number % 10 == 9:
            daemon.wait(1)
    assert list(daemon.installed()) == ["a"]
    daemon.wait(PATIENCE)
    assert len(list(daemon.reporter.store.ledger.records())) == 1 and len(files(daemon.root.drop)) == 150


@pytest.mark.parametrize("layout", [sticks.local_dir, sticks.hub_cache, sticks.ollama_store])
@pytest.mark.parametrize("place", ["", "tiny"])
def test_a_downloads_own_records_go_with_its_model_and_come_back(clocked, layout, place):
    daemon = clocked()
    layout(daemon.root.drop / place)
    dropped = files(daemon.root.drop)
    daemon.wait(SETTLE)
    assert len(daemon.installed()) == 1 and files(daemon.root.drop)
    daemon.wait(PATIENCE)
    assert not any(daemon.root.drop.iterdir())
    assert {data for _, data in dropped} - {b""} <= {data for _, data in daemon.recovered()}


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_oci_layout_comes_back_with_its_index_manifest_and_config(clocked, tmp_path, is_packed):
    daemon, layout = clocked(), tmp_path / "oci"
    build(layout, [(RAW, data, name) for name, data in files(tiny.safetensors(tmp_path / "plain"))])
    if is_packed:
        shutil.make_archive(daemon.root.drop / "oci", "tar", layout)
    else:
        shutil.copytree(layout, daemon.root.drop / "oci")
    daemon.wait(PATIENCE)
    assert len(daemon.installed()) == 1 and not any(daemon.root.drop.iterdir())
    assert {data for _, data in files(layout)} <= {data for _, data in daemon.recovered()}


@pytest.mark.parametrize("layout", [sticks.local_dir, sticks.ollama_store])
def test_the_records_in_an_archive_outlast_an_approval(clocked, tmp_path, layout):
    daemon = clocked()
    daemon.follow(require="signed")
    layout(tmp_path / "tiny")
    shutil.make_archive(daemon.root.drop / "tiny", "tar", tmp_path / "tiny")
    daemon.wait(PATIENCE)
    assert not any(daemon.root.drop.iterdir())
    daemon.reporter.box.approve(1, "read", ())
    dropped = {(f"tiny.tar/{name}", data) for name, data in files(tmp_path / "tiny") if data}
    assert len(daemon.installed()) == 1 and dropped <= daemon.recovered()


@pytest.mark.parametrize(
    ("name", "text", "verdict"),
    [
        ("SHA256SUMS", f"{'ab' * 32}  model.safetensors\n", "quarantined"),
        ("processor_config.json", '{"auto_map": {"AutoProcessor": "own.Processor"}}', "quarantined"),
        ("vocab.txt", "a\nb\n", "held"),
    ],
)
def test_a_half_is_not_served_once_the_whole_is_held_or_refused(clocked, name, text, verdict):
    daemon = clocked()
    model, box = tiny.safetensors(daemon.root.drop / "tiny"), daemon.reporter.box
    daemon.follow(runtimes=[{"kind": "hub-cache"}])
    daemon.wait(SETTLE)
    half = daemon.installed()
    assert list(half) == ["tiny"] and box.store.ledger.registrations()
    daemon.follow(runtimes=[{"kind": "hub-cache"}], require="signed" if verdict == "held" else "none")
    tiny.write(model / name, text)
    daemon.wait(PATIENCE)
    whole = box.store.ledger.record(2).result
    assert whole.verdict.value == verdict and "outgrown" in {item.code for item in whole.findings}
    assert not daemon.installed() and not box.store.ledger.registrations()
    if verdict == "held":
        box.approve(2, "read", ())
        assert name in daemon.installed()["tiny"]
    else:
        box.rollback("tiny", None)
        assert daemon.installed() == half


@pytest.mark.parametrize(("grow", "served"), [(tiny.safetensors, ["tiny"]), (broken.remote_code, [])])
def test_a_growing_entry_takes_no_file_of_another_drop_with_it(clocked, grow, served):
    """The second drop is of the same model as the growing one, and its originals have gone."""
    daemon = clocked()
    drop = daemon.root.drop
    growing = tiny.safetensors(drop / "tiny", seed=1)
    daemon.wait(SETTLE)
    tiny.safetensors(growing)
    daemon.wait(SETTLE)
    other = files(tiny.safetensors(drop / "other/tiny"))
    daemon.wait(SETTLE)
    with (growing / "config.json").open("ab"):
        os.utime(growing / "config.json")
        daemon.wait(PATIENCE)
    assert not (drop / "other").exists()
    grow(growing, seed=2)
    daemon.wait(SETTLE)
    assert list(daemon.installed()) == served
    assert {(f"other/tiny/{name}", data) for name, data in other} <= daemon.recovered()
    _, _, lost = daemon.reporter.box.purge([2, 3], None)
    assert "model.safetensors" in lost[0].files


def test_a_file_that_was_replaced_as_an_entry_grew_can_be_recovered(clocked):
    """The name has an older version, so the part is not kept for `rollback`."""
    daemon = clocked()
    for seed in range(3):
        model = tiny.safetensors(daemon.root.drop / "tiny", seed=seed)
        if seed == 1:
            replaced = ("tiny/model.safetensors", (model / "model.safetensors").read_bytes())
        daemon.wait(SETTLE)
    assert replaced in daemon.recovered()


def test_the_only_copy_is_said_to_have_come_with_the_drop_and_not_with_a_rollback(clocked):
    daemon = clocked()
    model, box = tiny.safetensors(daemon.root.drop / "tiny"), daemon.reporter.box
    daemon.wait(SETTLE)
    tiny.safetensors(model, seed=1)
    daemon.wait(PATIENCE)
    box.rollback("tiny", None)
    assert [lost.intake for lost in box.remove("tiny")[0].only_copies] == [1, 2]


def test_a_half_goes_when_its_weights_are_swapped_but_not_when_they_are_tidied_away(clocked):
    daemon = clocked()
    model = tiny.safetensors(daemon.root.drop / "tiny")
    daemon.wait(SETTLE)
    (model / "model.safetensors").unlink()
    daemon.wait(SETTLE)
    assert list(daemon.installed()) == ["tiny"]
    broken.pickle(model / "pytorch_model.bin")
    daemon.wait(SETTLE)
    assert not daemon.installed()


def test_a_file_dropped_beside_originals_that_stay_gets_its_own_verdict(clocked):
    daemon = clocked()
    tiny.gguf(daemon.root.drop / "a.gguf")
    daemon.wait(SETTLE)
    tiny.write(daemon.root.drop / "letter.pdf", b"%PDF-1.7")
    tiny.write(daemon.root.drop / "other.gguf.sha256", f"{'ab' * 32}  other.gguf\n")
    daemon.wait(SETTLE)
    verdicts = [record.result.verdict.value for record in daemon.reporter.store.ledger.records()]
    assert verdicts == ["accepted", "quarantined"]
