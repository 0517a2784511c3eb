"""`check`: the verdicts that an import would give, with no trial and with nothing kept.

It needs no box and no privilege, and uses as much of the policy, the trust and the ledger as it can read.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext

from msgspec.structs import replace

from modelintake import judge
from modelintake.core.evidence import Trust
from modelintake.core.model import Source
from modelintake.core.results import Model, Progress, Result
from modelintake.delivery.find import Found
from modelintake.policy.decide import Decision, decide
from modelintake.policy.facts import Facts, History, NameUse
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.runtimes.clashes import foreign_names, rivals, strangers
from modelintake.source.tree import Tree
from modelintake.store import misfits, trust_log
from modelintake.store.ledger import Ledger, was_used
from modelintake.system.root import Root
from modelintake.trust.store import load_trust


class Forecast:
    def __init__(self, root: Root, remark: Callable[[str], None]) -> None:
        """`remark` is told what could not be read."""
        self._root, self._trust = root, Trust()
        self._has_ledger = os.access(root.private, os.R_OK | os.X_OK) and was_used(root)
        self._accepted: dict[str, tuple[Model, Decision]] = {}  # the delivery's earlier models, by name
        if os.access(root.policy, os.R_OK):
            self._policy = load_policy(root.policy)
        else:
            remark(f"No policy can be read at {root.policy}, so the default policy applies.")
            self._policy = Policy(version=1)
        try:
            with closing(Ledger(root)) if self._has_ledger else nullcontext() as ledger:
                self._trust = trust_log.checked(ledger)[0].trust if ledger else load_trust(root.trust)
        except PermissionError:
            remark(f"The trust store in {root.trust} cannot be read, so no signer is known.")

    def pins(self) -> frozenset[str]:
        return self._trust.pins

    def results(
        self, tree: Tree, found: Found, source: Source, name: str | None, progress: Progress
    ) -> Iterator[Result]:
        for candidate in found.candidates:
            try:
                with judge.workspace() as work:
                    for facts, _ in judge.examine_candidate(
                        tree,
                        candidate,
                        source,
                        self._policy,
                        self._trust,
                        work,
                        name=name,
                        progress=progress,
                        is_kept=self._has_earlier_edition,
                    ):
                        yield self._decide(facts)
            except Exception as error:
                yield judge.failed(candidate.name, source, error)

    def _has_earlier_edition(self, digest: str) -> bool:
        if not self._has_ledger:
            return False
        with closing(Ledger(self._root)) as ledger:
            return ledger.has_earlier_edition(digest)

    def _decide(self, facts: Facts) -> Result:
        root, policy, model = self._root, self._policy, facts.as_model()
        history, installed, clashes = History(), [model for model, _ in self._accepted.values()], []
        if self._has_ledger:
            with closing(Ledger(root)) as ledger:
                history, installed = ledger.history(facts), [*ledger.installed(), *installed]
                clashes = strangers(root, policy, ledger, model)
                clashes += misfits.notes(ledger, history.installed_as, policy, self._trust)
                history = replace(history, names=history.names + foreign_names(root, policy, ledger, model))
        clashes += rivals(root, policy, installed, model)
        for other, earlier in self._accepted.values():
            history = replace(
                history,
                serials=(
                    *history.serials,
                    *(one for one in earlier.serials if _is_about(facts, one.package)),
                ),
            )
            uses = [NameUse(alias.name, other.name, "claimed") for alias in earlier.result.aliases]
            history = replace(
                history,
                names=(*history.names, *uses, NameUse(other.name, other.name, "model")),
                served=(*history.served, other.name, *(use.name for use in uses)),
            )
            if other.digest == facts.digest:
                history = replace(history, installed_as=(*history.installed_as, other.name))
            if other.name.lower() == facts.name.lower():
                history = replace(history, current=earlier.release, evidence=earlier.result.evidence)
                history = replace(history, current_result=earlier.result)
        decision = decide(facts, policy, self._trust, history, clashes=clashes)
        if decision.binds:
            self._accepted[model.name.lower()] = model, decision
        return decision.result


def _is_about(facts: Facts, package: str) -> bool:
    return any(
        one.package and one.package.name.lower() == package.lower() for one in facts.vouching.signatures
    )
