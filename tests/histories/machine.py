"""The steps that histories are made of. Each leans towards the models and keys that are already in play."""

from collections import Counter
from random import Random

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from tests.histories.driver import children_in_process
from tests.histories.replay import Disagreement, Playing
from tests.histories.world import BUILDS, LABELS, SIGNERS, SMALL, STRANGER, Parcel, Update

STEPS = 20
CHOICES = 840  # any small number of moves divides it evenly

# A signer's scope holds both of two siblings or neither, so an admin may type one for the other.
SIBLINGS = {"acme/chat": "acme/code", "acme/code": "acme/chat", "tools": "tools-2"}
POLICY = {
    "require": ("none", "none", "none", "checksum", "checksum", "pinned", "signed"),
    "drop_require": ("none", "none", "none", "checksum", "pinned", "signed", "signed"),
    "max_size": (100 * SMALL, SMALL),
    "denied_licences": ((), (), ("mit",), ("apache-2.0",)),
    "scopes": ({}, {}, {"lab": "tools*"}, {"it": "acme/*", "lab": "tools*"}, {"it": "*", "lab": "acme/*"}),
}
WRAPPINGS = ("plain", "archive", "plain", "checksums", "script")
WAYS = ("import", "drop")


# Faults hide in long chains of related moves, so histories take these themes in turn. Each has its moves,
# where a repeated one is likelier, and the part of the first policy that is not left to chance.
OPEN = {"require": "none", "drop_require": "none", "max_size": 100 * SMALL}
THEMES = (
    (
        "a_signer_delivers a_stranger_delivers an_admin_names_a_model a_model_comes_again "
        "an_admin_retries an_admin_approves a_runtime_goes_down_or_comes_up an_admin_removes",
        {},
    ),
    (
        "a_signer_delivers a_stranger_delivers another_key_signs_what_is_installed "
        "another_key_signs_what_is_installed a_key_is_added a_key_is_retired_or_revoked "
        "a_hash_is_pinned_or_denied",
        OPEN,
    ),
    (
        "a_signer_delivers a_signer_delivers_an_upgrade a_package_comes_again_with_an_extra_gguf "
        "an_admin_replaces_a_model an_admin_approves an_admin_rolls_back an_admin_rolls_back "
        "an_admin_removes a_runtime_goes_down_or_comes_up",
        OPEN,
    ),
    (
        "a_signer_delivers a_stranger_delivers a_hash_is_pinned_or_denied a_hash_is_pinned_or_denied "
        "a_model_comes_again an_admin_removes a_runtime_goes_down_or_comes_up",
        OPEN,
    ),
    (
        "a_stranger_delivers an_admin_names_a_model checksums_land_late an_admin_retries the_policy_changes",
        {"require": "checksum", "drop_require": "signed"},
    ),
    (
        "an_update_arrives an_update_arrives an_update_arrives a_signer_delivers a_key_is_added",
        {},
    ),
)


def needs(condition):
    """Mark a move that is possible only when this holds of the history."""

    def mark(move):
        move.condition = condition
        return move

    return mark


class History(RuleBasedStateMachine):
    def __init__(self, tally, start, found):
        super().__init__()
        self.found = found
        self.random = Random(f"{start}/{tally['histories']}")
        self.playing, self.tally = None, tally
        self.parcels, self.updates = [], []

    @initialize()
    def set_up(self):
        self.unless_over(self.begin)

    def unless_over(self, work):
        """The first disagreement ends all play. Hypothesis is not told: it cannot replay `self.random`."""
        if not self.found:
            try:
                work()
            except Disagreement as error:
                self.found.append(error)

    def begin(self):
        everything = " ".join(moves for moves, _ in THEMES), {}
        moves, fixed = (*THEMES, everything)[self.tally["histories"] % (len(THEMES) + 1)]
        self.moves = [getattr(self, name) for name in moves.split()]
        self.tally["histories"] += 1
        policy = {key: self.pick(POLICY[key]) for key in ("require", "drop_require", "max_size", "scopes")}
        self.playing = Playing({**policy, **fixed, "denied_licences": ()})
        self.referee, self.model = self.playing.referee, self.playing.referee.model
        for key in ("it-1", "lab-1", "security-1"):
            self.play("change_trust", "add", key)

    @rule(choice=st.sampled_from(range(CHOICES)))
    def move(self, choice):
        self.unless_over(lambda: self.make_move(choice))

    def make_move(self, choice):
        possible = [move for move in self.moves if getattr(move, "condition", bool)(self)]
        possible[(choice + self.random.randrange(CHOICES)) % len(possible)]()

    def teardown(self):
        if self.playing:
            with self.playing:
                self.unless_over(lambda: self.play("verify"))
                self.tally += self.referee.outcomes

    def play(self, step, *arguments):
        self.tally["steps"] += 1
        self.playing.play(step, *arguments)

    def sometimes(self):
        return self.pick((True, False, False))

    def pick(self, *choices):
        """One of the first of these collections that is not empty."""
        return self.random.choice(list(next(filter(None, choices))))

    def keys(self, *states):
        return [key for key in SIGNERS if self.model.trust.states.get(key) in states]

    def installed(self):
        return [version.arrivals[0].parcel for version in self.model.installed.values()]

    def gguf_packages(self):
        return [parcel for parcel in self.parcels if parcel.key and parcel.build.weights.format == "gguf"]

    def vouchers(self):
        return [key for parcel in self.installed() for key in self.model.vouchers(parcel.build)]

    def deliver(self, parcel, way=None, typed_name=None):
        self.parcels.append(parcel)
        earlier = set(self.referee.waiting)
        self.play("deliver", parcel, way or self.pick(WAYS), typed_name)
        if held := [arrival for intake, arrival in self.referee.waiting.items() if intake not in earlier]:
            if "unverified" in held[0].shown.must and self.sometimes():
                self.play("drop_checksums", parcel.build)
            elif self.sometimes():
                self.play("approve", held[0].label)

    def a_hash(self):
        parcel = self.pick(self.pick([self.installed(), self.parcels]), [Parcel(self.pick(BUILDS))])
        return self.pick(
            [parcel.archive_hash or parcel.build.digest, parcel.build.digest, parcel.build.weight_hash]
        )

    def a_change(self):
        verb = self.pick(("revoke", "retire", "add", "deny", "pin"))
        if verb in ("deny", "pin"):
            return verb, self.a_hash()
        key = self.pick(SIGNERS)
        return verb, key if verb == "add" else self.pick([key, SIGNERS[key]])

    # Deliveries

    def a_signer_delivers(self):
        key = self.pick(self.keys("active"), SIGNERS)
        name = self.pick([name for name in SIBLINGS if self.model.in_scope(key, name)])
        self.deliver(Parcel(self.pick(BUILDS), name, key, self.pick((1, 2)), self.pick(WRAPPINGS)))

    @needs(lambda self: any(parcel.key for parcel in self.installed()))
    def a_signer_delivers_an_upgrade(self):
        old = self.pick([parcel for parcel in self.installed() if parcel.key])
        self.deliver(Parcel(self.pick(BUILDS), old.name, old.key, old.serial + 1))

    def a_stranger_delivers(self):
        name = self.pick([None, None, None, *SIBLINGS])
        key = name and self.pick([None, STRANGER])
        self.deliver(Parcel(self.pick(BUILDS), name, key, 9, self.pick(WRAPPINGS)))

    def an_admin_names_a_model(self):
        parcel = self.pick(self.pick([[], self.parcels]), [Parcel(self.pick(BUILDS))])
        name = SIBLINGS[parcel.name] if parcel.name else self.pick(SIBLINGS)
        self.deliver(parcel._replace(wrapping="plain"), "import", name)

    @needs(installed)
    def an_admin_replaces_a_model(self):
        self.deliver(Parcel(self.pick(BUILDS)), "import", self.pick(self.model.installed))

    @needs(installed)
    def another_key_signs_what_is_installed(self):
        old = self.pick(self.installed())
        name = self.pick([old.name or "tools", self.pick(SIBLINGS)])
        key = self.pick(self.keys(self.pick(("retired", "revoked", "active", None))), SIGNERS)
        if key != old.key and self.sometimes():
            self.play("change_trust", self.pick(("retire", "revoke")), key)
        self.deliver(Parcel(old.build, name, key, old.serial))
        if (vouchers := self.model.vouchers(old.build)) and self.sometimes():
            self.play("change_trust", "revoke", self.pick(vouchers))

    @needs(lambda self: self.parcels)
    def a_model_comes_again(self):
        installed = [parcel.build for parcel in self.installed()]
        old = self.pick([parcel for parcel in self.parcels if parcel.build not in installed], self.parcels)
        renamed = old.build._replace(label=LABELS[1 - LABELS.index(old.build.label)])
        self.deliver(self.pick([Parcel(renamed), old, old._replace(build=renamed), Parcel(old.build)]))

    @needs(gguf_packages)
    def a_package_comes_again_with_an_extra_gguf(self):
        self.deliver(self.pick(self.gguf_packages())._replace(wrapping="extra"))

    @needs(lambda self: self.referee.waiting)
    def checksums_land_late(self):
        self.play("drop_checksums", self.pick(self.referee.waiting.values()).parcel.build)

    # Decisions

    @needs(lambda self: self.referee.waiting)
    def an_admin_approves(self):
        self.play("approve", self.pick(self.referee.waiting.values()).label)

    @needs(lambda self: self.referee.waiting)
    def an_admin_retries(self):
        self.play("retry", self.pick(self.referee.waiting.values()).label)

    @needs(lambda self: self.model.previous)
    def an_admin_rolls_back(self):
        name = self.pick(self.model.previous)
        if self.pick((True, False)):
            self.play("change_policy", "denied_licences", (self.model.previous[name].build.weights.licence,))
        newer = self.model.installed[name].arrivals[0].parcel
        self.play("roll_back", name, not self.sometimes())
        if self.pick((True, False)):
            self.deliver(newer, "drop")

    @needs(installed)
    def an_admin_removes(self):
        name = self.pick(
            [name for name in self.model.installed if name in self.model.previous], self.model.installed
        )
        version = self.pick(
            [self.model.installed[name], self.model.previous.get(name, self.model.installed[name])]
        )
        self.play("remove", name)
        if self.sometimes():
            self.deliver(version.arrivals[0].parcel, "drop")

    def the_policy_changes(self):
        key = self.pick(POLICY)
        self.play("change_policy", key, self.pick(POLICY[key]))

    # Trust

    def a_key_is_added(self):
        self.play("change_trust", "add", self.pick(self.keys(None), SIGNERS))

    def a_key_is_retired_or_revoked(self):
        key = self.pick(self.pick([self.vouchers(), []]), filter(self.model.trust.has, SIGNERS))
        self.play("change_trust", self.pick(("revoke", "retire")), self.pick([key, key, SIGNERS[key]]))

    def a_hash_is_pinned_or_denied(self):
        verb = self.pick(("deny", "pin", "deny", "pin", "unpin"))
        target = self.pick(sorted(self.model.trust.pins) if verb == "unpin" else (), [self.a_hash()])
        self.play("change_trust", verb, target)

    def an_update_arrives(self):
        if self.updates and self.pick((False, False, False, True)):
            update = self.pick(self.updates)
        else:
            changes = dict.fromkeys(self.a_change() for _ in range(self.pick((1, 2))))
            key = self.pick(
                ("security-1", "security-1", "security-1", "it-1", "it-1", "it-2", "lab-1", STRANGER)
            )
            self.updates.append(update := Update(key, self.pick((3, 1, 2, 4)), tuple(changes)))
        self.play("apply", update)

    # Runtimes

    def a_runtime_goes_down_or_comes_up(self):
        if self.referee.box.is_down:
            self.play("verify")
            self.play("mend_runtime")
        else:
            self.play("break_runtime")


def play_histories(count, *, start=0, tally=None):
    """Play seeded histories until one goes wrong, which raises `Disagreement`. Counts into `tally`."""
    tally = Counter() if tally is None else tally
    chosen = settings(
        max_examples=count,
        stateful_step_count=STEPS,
        phases=[Phase.generate],  # `replay.shorten` needs far fewer replays than the shrinker
        derandomize=False,
        database=None,
        deadline=None,
        verbosity=Verbosity.quiet,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    found = []
    with children_in_process():
        run_state_machine_as_test(seed(start)(lambda: History(tally, start, found)), settings=chosen)
    if found:
        raise found[0]
    return tally
