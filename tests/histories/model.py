"""What a box should do, written from the design and the manual. It imports nothing of the product.

Asked about a model, it gives the reasons that `must` stop it, and those that `may` where the design leaves
room. With neither, the model has to be accepted.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count
from typing import NamedTuple

from tests.histories.world import SIGNERS, SMALL, Build, Parcel

LEVELS = ("none", "checksum", "pinned", "signed")
STATES = ("active", "retired", "revoked")  # a key only ever moves to the right
REFUSALS = {"denied", "revoked-signature", "revoked-vouchers"}
# Holds that can become other holds under the same code, such as a need for other evidence.
CHANGEABLE = {"unverified", "out-of-scope", "claimed-name", "denied-weights", "removed", "rollback"}
CODES = {
    **dict.fromkeys(REFUSALS, "revoked"),
    **dict.fromkeys(("size", "licence", "out-of-scope", "claimed-name"), "against-policy"),
    **dict.fromkeys(("removed", "denied-weights"), "withdrawn"),
    **{code: code for code in ("unverified", "name-taken", "rollback")},
}


@dataclass
class Rules:
    require: str
    drop_require: str
    max_size: int
    denied_licences: tuple[str, ...]
    scopes: dict[str, str]
    updaters: tuple[str, ...] = ("security", "it")


@dataclass
class Reasons:
    must: set[str] = field(default_factory=set)
    may: set[str] = field(default_factory=set)

    def add(self, reason, must, may=False):
        if must or may:
            (self.must if must else self.may).add(reason)

    def leave_open(self, reasons):
        self.may |= self.must & set(reasons)
        self.must -= set(reasons)

    def waive(self, waived):
        self.leave_open(waived.may)
        self.must -= waived.must
        self.may -= waived.must


@dataclass
class Arrival:
    """One model of one delivery."""

    parcel: Parcel
    way: str
    name: str
    typed: bool = False
    late_checksum: bool = False
    shown: Reasons = field(default_factory=Reasons)
    shown_occupant: Build | None = None
    shown_under: tuple = ()

    @property
    def label(self):
        return self.parcel, self.way, self.name


@dataclass
class Version:
    """An installed or previous model, with each arrival that brought it or vouched for it."""

    build: Build
    arrivals: list[Arrival]
    waived: Reasons


class Release(NamedTuple):
    """A signature that vouched."""

    key: str
    name: str
    serial: int
    build: Build


class TrustModel:
    def __init__(self):
        self.states, self.pins, self.denied = {}, set(), set()
        self._added, self._applied, self._clock = {}, {}, count()

    def snapshot(self):
        return dict(self.states), set(self.pins), set(self.denied)

    def has(self, key):
        """A key that an update barred before it was added has a state, but the box cannot check by it."""
        return key in self._added

    def keys_of(self, target):
        return [target] if target in SIGNERS else [key for key in self._added if SIGNERS[key] == target]

    def change(self, verb, target):
        if verb == "add":
            if self.states.setdefault(target, "active") == "active":
                self._added.setdefault(target, next(self._clock))
        elif verb in ("retire", "revoke"):
            for key in self.keys_of(target):
                self.states[key] = max(self.states.get(key, "active"), f"{verb}d", key=STATES.index)
        elif verb == "unpin":
            self.pins.discard(target)
        else:
            {"pin": self.pins, "deny": self.denied}[verb].add(target)
            self.pins -= self.denied

    def apply(self, update, updaters):
        """Whether the box should report the update as applied."""
        signer = SIGNERS.get(update.key)
        if self.states.get(update.key) != "active" or signer not in updaters or update in self._applied:
            return False
        later = [
            time
            for other, time in self._applied.items()
            if SIGNERS[other.key] == signer and other.serial >= update.serial
            if self.states[other.key] != "revoked"  # or a thief's serial would block every later update
        ]
        before, now = self.snapshot(), next(self._clock)
        for verb, target in sorted(update.changes, key=lambda change: change[0] == "add"):
            if verb in ("retire", "revoke") and target not in SIGNERS:
                # A signer's name means its keys so far, but for those that the update brings.
                for key in self.keys_of(target):
                    if self._added[key] < min(later, default=now) and ("add", key) not in update.changes:
                        self.change(verb, key)
            elif not later or verb not in ("add", "pin"):
                self.change(verb, target)
        if applies := not later or self.snapshot() != before:
            self._applied[update] = now
        return applies


class BoxModel:
    def __init__(self, rules):
        self.rules, self.trust = rules, TrustModel()
        self.installed, self.previous = {}, {}
        self._releases = []
        self._seen = defaultdict(set)  # the builds that the box knows each digest or archive hash to mean
        self._denied, self._perhaps_denied = set(), set()
        self._removed, self._perhaps_removed = set(), set()

    # Who vouches

    def in_scope(self, key, name):
        return fnmatchcase(name, self.rules.scopes.get(SIGNERS[key], "*"))

    def is_signed(self, parcel):
        return self.trust.states.get(parcel.key) == "active" and self.in_scope(parcel.key, parcel.name)

    def is_pinned(self, build):
        lone_file = build.weights.format == "gguf" and build.weight_hash in self.trust.pins
        return lone_file or build.digest in self.trust.pins

    def vouchers(self, build):
        return sorted({release.key for release in self._releases if release.build.content == build.content})

    def _is_revoked(self, key):
        return self.trust.has(key) and self.trust.states[key] == "revoked"

    def _lost_its_vouchers(self, build):
        return bool(keys := self.vouchers(build)) and all(map(self._is_revoked, keys))

    def _is_denied(self, build):
        return bool({build.digest, *build.content} & self.trust.denied) or _among(build, self._denied)

    # The decision

    def judge(self, arrival, *, evidence_just_landed=False):
        parcel, build, reasons = arrival.parcel, arrival.parcel.build, Reasons()
        signed = self.is_signed(parcel)
        denied = self._is_denied(build) or parcel.archive_hash in self.trust.denied
        reasons.add("denied", denied, _among(build, self._perhaps_denied))
        reasons.add("revoked-signature", self._is_revoked(parcel.key))
        of_weights = [release.key for release in self._releases if release.build.seed == build.seed]
        if of_weights and not signed:  # with other small files, the design leaves it open
            reasons.add(
                "revoked-vouchers", self._lost_its_vouchers(build), all(map(self._is_revoked, of_weights))
            )
        reasons.add("size", build.weights.padded and self.rules.max_size <= SMALL)
        reasons.add("licence", build.weights.licence in self.rules.denied_licences)
        self._judge_evidence(arrival, reasons, evidence_just_landed)
        self._judge_name(arrival, reasons)
        self._judge_return(arrival, reasons, evidence_just_landed)
        if self.occupant(arrival.name) == build:  # whichever it is called, nothing is installed by it
            reasons.leave_open(reasons.must - REFUSALS)
        return reasons

    def _judge_evidence(self, arrival, reasons, just_landed):
        parcel, rules = arrival.parcel, self.rules
        levels = {
            "none": True,
            "checksum": parcel.wrapping == "checksums" or just_landed,
            "pinned": self.is_pinned(parcel.build),
            "signed": self.is_signed(parcel),
        }
        has = max(LEVELS.index(level) for level, met in levels.items() if met)
        # A signature that vouches for nothing still lists hashes, and a late checksum may have been kept.
        perhaps = max(has, LEVELS.index("checksum")) if parcel.key or arrival.late_checksum else has
        own = LEVELS.index(rules.drop_require if arrival.way == "drop" else rules.require)
        stricter = max(own, LEVELS.index(rules.drop_require))
        needs = stricter if just_landed else own
        reasons.add("unverified", perhaps < needs, has < needs)
        if self.trust.states.get(parcel.key) == "active" and not self.is_signed(parcel):
            reasons.add("out-of-scope", True)
            reasons.leave_open(["unverified"])

    def _judge_name(self, arrival, reasons):
        parcel, name = arrival.parcel, arrival.name
        signer = SIGNERS[parcel.key] if self.is_signed(parcel) else None
        owners = {
            owner for owner, scope in self.rules.scopes.items() if scope != "*" and fnmatchcase(name, scope)
        }
        if owners and signer not in owners and not arrival.typed:
            reasons.add("claimed-name", signer is None, may=True)
        standing = [release for release in self._releases if not self._is_revoked(release.key)]
        if signer and not arrival.typed:
            for release in standing:
                if release.name == name and release.serial >= parcel.serial and release.build != parcel.build:
                    own = SIGNERS[release.key] == signer and release.build.content != parcel.build.content
                    shared = release._replace(build=parcel.build) in standing  # one serial, both accepted
                    reasons.add("rollback", own and not shared, may=True)
        if self.occupant(name) not in (None, parcel.build):
            occupant = self.installed[name]
            succeeds = [
                SIGNERS.get(other.parcel.key) == signer and other.parcel.serial < parcel.serial
                for other in occupant.arrivals
            ]
            plainly = all(succeeds) and not arrival.typed
            plainly &= all(self.is_signed(other.parcel) and not other.typed for other in occupant.arrivals)
            plainly &= all(other.parcel.key in self.vouchers(occupant.build) for other in occupant.arrivals)
            reasons.add("name-taken", not (signer and any(succeeds)), not plainly)

    def _judge_return(self, arrival, reasons, just_landed):
        build = arrival.parcel.build
        vouched = self.is_signed(arrival.parcel) or build.digest in self.trust.pins

        def resembles(builds):
            return not vouched and any(other.seed == build.seed for other in builds)

        reasons.add("denied-weights", resembles(self._denied), resembles(self._perhaps_denied))
        unattended = arrival.way == "drop" or just_landed
        if unattended or arrival.late_checksum:
            must, may = (
                _among(build, builds) or resembles(builds)
                for builds in (self._removed, self._perhaps_removed)
            )
            reasons.add("removed", must and unattended, may)

    def judge_approval(self, arrival):
        reasons, shown = self.judge(arrival), Reasons(set(arrival.shown.must), set(arrival.shown.may))
        if self.occupant(arrival.name) != arrival.shown_occupant:
            shown.leave_open(["name-taken"])
        if arrival.shown_under != self._circumstances():
            shown.leave_open(CHANGEABLE)
        reasons.waive(shown)
        return reasons

    def judge_rollback(self, name):
        version = self.previous[name]
        each = [self.judge(arrival) for arrival in version.arrivals]
        reasons = Reasons(set.intersection(*(one.must for one in each)))
        reasons.may = set.union(*(one.must | one.may for one in each))
        waived = Reasons(set(version.waived.must), set(version.waived.may))
        if any(arrival.shown_under != self._circumstances() for arrival in version.arrivals):
            waived.leave_open(CHANGEABLE)
        reasons.waive(waived)
        reasons.waive(Reasons({"name-taken", "rollback", "removed"}))
        reasons.leave_open(["revoked-signature", "out-of-scope", "claimed-name"])
        if self.vouchers(version.build):  # it came in while that key counted
            reasons.leave_open(["unverified", "denied-weights"])
        return reasons

    def _circumstances(self):
        rules, past = self.rules, (len(self._releases), set(self._removed), set(self._perhaps_removed))
        return rules.require, rules.drop_require, rules.scopes, self.trust.snapshot(), past

    def is_spare_copy(self, arrival, reasons, name):
        """Whether this asks for no name, would be held, and is installed as `name` already."""
        asks = arrival.typed or arrival.parcel.name
        return not asks and bool(reasons.must | reasons.may) and self.occupant(name) == arrival.parcel.build

    def occupant(self, name):
        return self.installed[name].build if name in self.installed else None

    # What happened

    def saw(self, parcel):
        for digest in filter(None, (parcel.build.digest, parcel.archive_hash)):
            self._seen[digest].add(parcel.build)
            if digest in self.trust.denied and not _among(parcel.build, self._denied):
                # The admin denied it, yet a stranger's delivery must not withdraw what is installed.
                in_use = _among(parcel.build, self._builds(self.installed) + self._builds(self.previous))
                (self._perhaps_denied if in_use else self._denied).add(parcel.build)

    def held(self, arrival, reasons, codes):
        """The admin has been shown holds with these codes."""
        earlier = arrival.shown.must | arrival.shown.may
        now = [{reason for reason in each if CODES[reason] in codes} for each in (reasons.must, reasons.may)]
        alone = {reason for reason in now[1] if CODES[reason] == reason}
        arrival.shown = Reasons(now[0] | alone, now[1] | earlier)
        arrival.shown_occupant, arrival.shown_under = self.occupant(arrival.name), self._circumstances()

    def accepted(self, arrival, *, approved=False):
        parcel, name = arrival.parcel, arrival.name
        waived = arrival.shown if approved else Reasons(may=arrival.shown.must | arrival.shown.may)
        if self.occupant(name) == parcel.build:
            version = self.installed[name]
            if approved or self.is_signed(parcel) or self.is_pinned(parcel.build):
                version.arrivals.append(arrival)
                version.waived = Reasons(
                    may=version.waived.must | version.waived.may | waived.must | waived.may
                )
        else:
            self._install(name, Version(parcel.build, [arrival], waived))
        self._vouch(parcel)

    def approved_rollback(self, name):
        """The previous version now has an approval for all that stands against it today."""
        version = self.previous[name]
        each = [self.judge(arrival) for arrival in version.arrivals]
        must = set.intersection(*(one.must for one in each)) - CHANGEABLE
        may = set.union(*(one.must | one.may for one in (version.waived, *each)))
        version.waived = Reasons(must, may - must)

    def rolled_back(self, name, signer):
        """`signer` is whom the box names for the version that came back."""
        self._removed.add(self.installed[name].build)
        self._install(name, version := self.previous[name])
        self._doubt_removals()
        for arrival in version.arrivals:
            if signer and SIGNERS.get(arrival.parcel.key) == signer:
                self._vouch(arrival.parcel)

    def removed(self, name):
        self._removed |= {each.pop(name).build for each in (self.installed, self.previous) if name in each}
        self._doubt_removals()

    def enforce(self, listed):
        """Withdraw what the trust store now says. Where that is open, go by the names that are `listed`."""
        for digest in self.trust.denied:
            self._denied |= self._seen[digest] - self._perhaps_denied
        for name, version in list(self.installed.items()):
            # A signature that never vouched may, once it is revoked, still refuse its own delivery.
            doubted = self._is_revoked(version.arrivals[0].parcel.key) and not self.vouchers(version.build)
            doubted |= _among(version.build, self._perhaps_denied)
            if self._must_go(version.build) or (doubted and name not in listed):
                del self.installed[name]
                if name in self.previous:  # whether it stays the previous version is open
                    self._perhaps_removed.add(self.previous.pop(name).build)

    def _must_go(self, build):
        return self._is_denied(build) or self._lost_its_vouchers(build)

    def _install(self, name, version):
        if name in self.installed:
            self.previous[name] = self.installed[name]
        self.installed[name] = version
        self._doubt_removals()

    def _vouch(self, parcel):
        if self.is_signed(parcel):
            self._releases.append(Release(parcel.key, parcel.name, parcel.serial, parcel.build))

    def _doubt_removals(self):
        """The design does not say whether weights that are in use again still count as removed."""
        in_use = {build.seed for build in self._builds(self.installed)}
        self._perhaps_removed |= self._removed
        self._removed = {build for build in self._removed if build.seed not in in_use}

    @staticmethod
    def _builds(versions):
        return [version.build for version in versions.values()]


def _among(build, builds):
    return any(build.content == other.content for other in builds)
