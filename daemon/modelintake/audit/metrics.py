"""The state of the box in Prometheus's text format. No label holds text from a delivery."""

import shutil
from datetime import datetime

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from modelintake.core.findings import Verdict
from modelintake.store.blobs import BLOBS, QUARANTINE
from modelintake.store.ledger import Ledger


def as_text(ledger: Ledger) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="modelintake", registry=registry)

    models = gauge("models", "Models by state.", "state")
    for state, count in {**ledger.counts(), "untried": len(ledger.untried())}.items():
        models.labels(state).set(count)
    intakes = gauge("intakes", "All intakes so far, by their latest verdict.", "verdict")
    counted = ledger.verdict_counts()
    for verdict in Verdict:
        intakes.labels(verdict).set(counted.get(verdict, 0))
    stored = gauge("stored_bytes", "Bytes that are kept.", "area")
    stored.labels("store").set(ledger.area_size(BLOBS))
    stored.labels("quarantine").set(ledger.area_size(QUARANTINE))
    gauge("free_bytes", "Free room on the state's disk.").set(shutil.disk_usage(ledger.root.state).free)
    pending = sum(map(len, ledger.pending().values()))
    gauge("registrations_pending", "Changes that a runtime has yet to take.").set(pending)
    gauge("lingering", "Withdrawn models that a runtime may still serve.").set(len(ledger.lingering()))
    gauge("ledger_events", "Events in the ledger. It never falls.").set(ledger.chain.last().seq)
    if verified := ledger.chain.last_of("verify"):
        when = datetime.fromisoformat(verified.time).timestamp()
        gauge("verify_timestamp_seconds", "When `verify` last ended.").set(when)
        gauge("verify_problems", "What the last `verify` found.").set(verified.detail["problems"])
    return generate_latest(registry)
