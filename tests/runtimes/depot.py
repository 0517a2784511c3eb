"""A root whose installed models the test sets directly. Registrations go into a real ledger."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from fixtures import tiny
from modelintake.policy.schema import Policy
from modelintake.runtimes import clashes, reconcile
from modelintake.runtimes.target import lay_out
from modelintake.store.ledger import Ledger
from modelintake.store.store import create
from modelintake.system.root import Root
from tests.trial.shelf import shelve


class Depot:
    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.root, self.models = Root.at(folder), {}
        create(self.root, "test")
        lay_out(self.root, None)
        self.llama, self.hub = self.root.runtimes / "llama", self.root.runtimes / "hub"
        self.config = self.root.runtimes / "llama-cpp-python/config.json"
        self.serve({"kind": "llama-server"}, {"kind": "hub-cache"}, {"kind": "llama-cpp-python"})

    def serve(self, *runtimes):
        self.policy = msgspec.convert({"version": 1, "min_free_space": 0, "runtimes": runtimes}, Policy)

    def install(self, name, build, **inspection):
        """`build` fills an empty folder."""
        with tempfile.TemporaryDirectory(dir=self.root.staging) as folder:
            build(Path(folder))
            self.models[name] = shelve(self.root, Path(folder), name, **inspection)
        return self.models[name]

    def gguf(self, name="acme/tiny", **changes):
        return self.install(name, lambda folder: tiny.gguf(folder / "tiny.gguf", **changes))

    def safetensors(self, name="acme/tiny", **changes):
        return self.install(name, lambda folder: tiny.safetensors(folder, **changes))

    def book(self):
        ledger = Ledger(self.root, "test")
        ledger.digest_under = lambda name: self.models[name].digest if name in self.models else None
        ledger.installed = lambda: list(self.models.values())
        return closing(ledger)

    def _ask(self, function, *more):
        with self.book() as book:
            return function(self.root, self.policy, book, *more)

    def reconcile(self):
        """Whether anything is still pending."""
        return self._ask(reconcile.reconcile)

    def clashes(self, model):
        rivals = clashes.rivals(self.root, self.policy, list(self.models.values()), model)
        return rivals + self._ask(clashes.strangers, model)

    def survey(self):
        return {entry.kind: entry for entry in self._ask(reconcile.survey)}

    def rows(self):
        with self.book() as book:
            return {(row.runtime, row.name): row for row in book.registrations()}

    def row(self, runtime, name="acme/tiny"):
        return self.rows()[runtime, name]

    def said(self, runtime, name="acme/tiny"):
        return " ".join(f"{item.code}: {item.message}" for item in self.row(runtime, name).findings)

    def picture(self):
        """Everything inside the runtimes' folders."""
        return {
            str(path.relative_to(self.root.runtimes)): (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_text()
            )
            for path in self.root.runtimes.glob("*/**/*")
        }
