"""Plays each step on a real box and on the model, and asserts that the two agree."""

from collections import Counter

from tests.histories import world
from tests.histories.driver import DrivenBox, hashes
from tests.histories.model import CODES, REFUSALS, Arrival, BoxModel
from tests.histories.world import CARD, EXTRA, SIGNERS, Parcel

_STANDING = ("digest", "path", "evidence", "signer", "serial", "approval")


class Referee:
    def __init__(self, root, rules):
        self.box, self.model = DrivenBox(root), BoxModel(rules)
        self.box.write_policy(rules)
        self.waiting = {}  # the held arrivals, by intake
        self._arrivals = {}  # every arrival, by intake
        self.outcomes = Counter()  # how often each reason, and none, decided a verdict
        self._listed = {}
        self._stuck = {}  # what the runtime that is down had when it went down
        self._lingering = set()

    # Deliveries

    def deliver(self, parcel, way, typed_name=None):
        source, before = world.parcel_path(parcel), self._listed
        vouched = self.model.is_signed(parcel) or self.model.is_pinned(parcel.build)
        if way == "drop":
            answer, gone = self.box.take_from_drop(source)
            if {parcel.build.weight_hash, parcel.archive_hash} & gone:
                weights = world.build_path(parcel.build) / parcel.build.weight_file
                kept = self.box.keeps(weights.read_bytes())
                assert kept or (source.is_file() and self.box.keeps(source.read_bytes())), "a drop was lost"
        else:
            untouched = hashes(source.parent)
            answer = self.box.run("import", source, *(["--name", typed_name] if typed_name else []))
            assert hashes(source.parent) == untouched, "a delivery was written to"
        parcels = {parcel.build.digest: parcel}
        if parcel.wrapping == "extra":
            parcels[EXTRA.digest] = Parcel(EXTRA)
        results = answer.json["results"]
        assert sorted(result["digest"] or "" for result in results) == sorted(parcels), answer
        for result in results:
            one = parcels[result["digest"]]
            name = typed_name or parcel.name or parcel.build.label
            if one.build == EXTRA or (parcel.wrapping == "extra" and not self.model.is_signed(parcel)):
                name = result["name"]  # nothing that counts names it
            arrival = Arrival(one, way, name, typed=bool(typed_name))
            self.model.saw(one)
            self._settle(arrival, self._judge(arrival, self.model.judge(arrival)), result)
        assert answer.status == any(result["verdict"] != "accepted" for result in results), answer
        self._look()
        if not vouched and not self.model.is_pinned(EXTRA):
            self._assert_standing(before)

    def drop_checksums(self, build):
        before = self._listed
        answer, _ = self.box.take_from_drop(world.checksums_path(build))
        results = [result for result in answer.json["results"] if result["digest"]]
        for result in results:
            arrival = self._arrivals[result["id"]]
            reasons = self._judge(arrival, self.model.judge(arrival, evidence_just_landed=True))
            reasons.leave_open(reasons.must - {"unverified"} if result["verdict"] == "held" else ())
            self._settle(arrival, reasons, result)
        for arrival in self._arrivals.values():
            arrival.late_checksum |= arrival.parcel.build.seed == build.seed
        self._look()
        if not results:
            self._assert_standing(before)

    # What an admin does

    def approve(self, label):
        self._decide(label, "approve", "--reason", "reviewed")

    def retry(self, label):
        self._decide(label, "retry")

    def roll_back(self, name, approve_if_held=False):
        reasons, build = self.model.judge_rollback(name), self.model.previous[name].build
        answer = self.box.run("rollback", name)
        result = next(iter(answer.json["results"]), {})
        if result.get("verdict") == "accepted":
            assert not reasons.must, f"rollback installed {build} in spite of {reasons.must}"
        else:
            assert answer.status == 1, answer
            assert reasons.must or reasons.may, f"rollback was declined for no reason: {answer}"
        if approve_if_held and result.get("verdict") == "held":
            assert not reasons.must & REFUSALS, f"{build} can be approved in spite of {reasons.must}"
            shown = {item["code"] for item in result["findings"] if item["effect"] == "hold"}
            assert {CODES[reason] for reason in reasons.must} <= shown, f"{reasons} were not shown: {answer}"
            answer = self.box.run("approve", result["id"], "--reason", "the newer one is worse")
            (result,) = answer.json["results"]
            assert result["verdict"] == "accepted", f"an approval was declined for no reason: {answer}"
            self.model.approved_rollback(name)
            self.outcomes["approved rollback"] += 1
        if result.get("verdict") == "accepted":
            self.model.rolled_back(name, result["signer"])
            self._close(build)
            self._assert_honest(answer, {name} if self._stuck.get(name, build) != build else set())
        self._look()

    def remove(self, name):
        before = dict(self.model.installed)
        answer = self.box.run("remove", name)
        self.model.removed(name)
        self._look()
        self._assert_honest(answer, self._stuck_since(before))

    def change_trust(self, verb, target):
        added = verb == "add" and [SIGNERS[target], world.key_pair(target)["public"]]
        before = self.model.trust.snapshot()
        if verb not in ("retire", "revoke") or all(
            map(self.model.trust.has, self.model.trust.keys_of(target))
        ):
            self.model.trust.change(verb, target)
        changed = self.model.trust.snapshot() != before
        answer = self.box.run("trust", verb, *(added or [world.as_typed(target)]), may_be_wrong=not changed)
        self._trust_changed(answer, succeeds=changed and verb in ("revoke", "deny"))

    def apply(self, update):
        answer = self.box.run("trust", "apply", world.update_path(update))
        applies = self.model.trust.apply(update, self.model.rules.updaters)
        self._trust_changed(answer, succeeds=applies)
        assert applies or answer.status == 1, f"an update that does nothing was reported as applied: {answer}"

    def change_policy(self, key, value):
        setattr(self.model.rules, key, value)
        self.box.write_policy(self.model.rules)

    def break_runtime(self):
        if not self.box.is_down:
            self._stuck = self._installed("gguf")
            self.box.break_runtime()

    def mend_runtime(self):
        if self.box.is_down:
            self.box.mend_runtime()
        self._stuck, self._lingering = {}, set()
        self.box.run("run", "--once")
        self._look()

    def verify(self):
        answer = self.box.run("verify")
        self._look()
        if self._still_lingers():
            assert answer.status == 1, "verify says that all is well while a withdrawn model is served"
        elif not self.box.is_down:
            assert answer.status == 0, answer
        recorded = {result["id"]: result for result in self.box.run("list", "--all").json["results"]}
        for intake, arrival in self._arrivals.items():
            assert recorded[intake]["digest"] == arrival.parcel.build.digest, "a decision left the ledger"

    # Comparing

    def _judge(self, arrival, reasons):
        """A signature's faults may or may not be laid on a file beside it that it does not cover."""
        if arrival.parcel.build == EXTRA:
            reasons.may |= {"revoked-signature", "out-of-scope"}
        return reasons

    def _decide(self, label, verb, *options):
        intake, arrival = {each.label: (key, each) for key, each in self.waiting.items()}[label]
        answer = self.box.run(verb, intake, *options)
        assert answer.json["results"], answer
        (result,) = answer.json["results"]
        if arrival.parcel.wrapping == "extra":
            arrival.name = result["name"]
        reasons = self._judge(arrival, self.model.judge(arrival))
        if verb == "approve":
            left = self._judge(arrival, self.model.judge_approval(arrival))
            if result["verdict"] == "accepted":
                reasons = left
            else:  # an approval that falls short waives nothing
                assert left.must or left.may, f"an approval was declined for no reason: {answer}"
        del self.waiting[intake]
        self._settle(arrival, reasons, result, approved=verb == "approve")
        self._look()

    def _settle(self, arrival, reasons, result, *, approved=False):
        if result["name"] != arrival.name:
            assert self.model.is_spare_copy(arrival, reasons, result["name"]), (
                f"{arrival} became {result['name']}"
            )
            arrival.name = result["name"]
            reasons.leave_open(reasons.must - REFUSALS)
        stops = [item for item in result["findings"] if item["effect"] != "note"]
        codes, verdict = {item["code"] for item in stops}, result["verdict"]
        story = (
            f"{arrival} was {verdict} with {[(item['code'], item['message']) for item in stops]}; {reasons}"
        )
        assert all(item["message"] and item["fix"] for item in stops), story
        assert (verdict == "accepted") == (not codes), story
        if reasons.must & REFUSALS or verdict == "quarantined":
            assert verdict == "quarantined" and "revoked" in codes, story
            assert (reasons.must | reasons.may) & REFUSALS, story
        else:
            told = codes | ({"name-taken"} if "rollback" in codes else set())
            assert {CODES[reason] for reason in reasons.must} <= told, story
            assert codes <= {CODES[reason] for reason in reasons.must | reasons.may}, story
        self.outcomes.update(reasons.must or ["open" if reasons.may else "accepted"])
        self.waiting.pop(result["id"], None)
        if verdict == "accepted":
            is_new = self.model.occupant(arrival.name) != arrival.parcel.build
            if is_new and not self.model.vouchers(arrival.parcel.build) and not approved:
                assert (result["evidence"] == "signed") == self.model.is_signed(arrival.parcel), story
            self.model.accepted(arrival, approved=approved)
            self._close(arrival.parcel.build)
        elif verdict == "held":
            self.model.held(arrival, reasons, codes)
            self.waiting[result["id"]] = arrival
        if result["id"] is not None:
            self._arrivals[result["id"]] = arrival

    def _close(self, build):
        self.waiting = {key: each for key, each in self.waiting.items() if each.parcel.build != build}

    def _trust_changed(self, answer, *, succeeds):
        listing, trust = self.box.run("trust", "list").json, self.model.trust
        states = listing["barred"] | {key["fingerprint"]: key["state"] for key in listing["keys"]}
        states = {key: states[world.as_typed(key)] for key in SIGNERS if world.as_typed(key) in states}
        assert (states, set(listing["denied"])) == (trust.states, trust.denied), f"trust differs: {answer}"
        assert set(listing["pins"]) - trust.denied == trust.pins, f"pins differ: {answer}"
        before = dict(self.model.installed)
        self._look()
        if succeeds:
            self._assert_honest(answer, self._stuck_since(before))

    def _installed(self, format):
        versions = self.model.installed.items()
        return {name: each.build for name, each in versions if each.build.weights.format == format}

    def _look(self):
        """What is listed and what is served are what the model has installed, byte for byte."""
        self._listed = {result["name"]: result for result in self.box.run("list").json["results"]}
        self.model.enforce(self._listed)
        listed = {name: result["digest"] for name, result in self._listed.items()}
        expected = {name: version.build.digest for name, version in self.model.installed.items()}
        assert listed == expected, f"installed are {listed}, and not {expected}"
        for runtime, served in self.box.served().items():
            builds = self._installed("safetensors" if runtime == "hub-cache" else "gguf")
            served = {name: set(files.values()) - {files.get(CARD)} for name, files in served.items()}
            assert served == {name: build.content for name, build in builds.items()}, f"{runtime} differs"

    def _assert_standing(self, before):
        for name, was in before.items():
            now = self._listed.get(name, {})
            changed = [field for field in _STANDING if now.get(field) != was[field]]
            assert not changed, f"a stranger changed the {changed} of {name}"

    def _still_lingers(self):
        installed = self._installed("gguf")
        self._lingering = {name for name in self._lingering if installed.get(name) != self._stuck[name]}
        return bool(self._lingering)

    def _stuck_since(self, before):
        return {name for name in before.keys() - self.model.installed.keys() if name in self._stuck}

    def _assert_honest(self, answer, left):
        """A command that withdraws succeeds only if it has `left` no name in a runtime."""
        self._lingering |= left
        if left:
            assert answer.status == 1 and answer.json.get("lingering"), f"{left} is still served: {answer}"
        elif not self.box.is_down:
            assert answer.status == 0 and not answer.json.get("lingering"), answer
