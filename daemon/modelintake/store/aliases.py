"""The names that a model has besides its own, and those that an admin took from it."""

from collections.abc import Iterable

from modelintake.core import names
from modelintake.core.results import Alias
from modelintake.policy.facts import NameUse
from modelintake.store.database import Database

# Each name that stands for a model, with that model's intake.
EVERY_NAME = (
    "(SELECT name, current FROM names UNION ALL SELECT aliases.name, current "
    "FROM aliases JOIN names ON names.name = model WHERE kind IN ('claimed', 'typed'))"
)


def serving(db: Database, model: str | None = None) -> list[tuple[str, Alias]]:
    """The aliases of one model or of all, each with its model's name."""
    query = (
        "SELECT model, name, kind, origin FROM aliases WHERE kind IN ('claimed', 'typed') "
        f"{'AND model = ?' if model else ''} ORDER BY name"
    )
    return [
        (of, Alias(name, by=origin) if kind == "typed" else Alias(name, file=origin))
        for of, name, kind, origin in db.run(query, *([model] if model else []))
    ]


def every_name(db: Database) -> tuple[str, ...]:
    return tuple(db.column(f"SELECT name FROM {EVERY_NAME} WHERE current IS NOT NULL ORDER BY name"))


def names_of(db: Database, model: str) -> list[str]:
    """Each name that a runtime may have this model under: its own, its aliases, and free former ones."""
    query = (
        "SELECT name FROM aliases WHERE model = ? "
        f"AND (kind IN ('claimed', 'typed') OR name NOT IN (SELECT name FROM {EVERY_NAME})) ORDER BY name"
    )
    return [model, *db.column(query, model)]


def model_of(db: Database, alias: str) -> str | None:
    query = "SELECT model FROM aliases WHERE name = ? AND kind IN ('claimed', 'typed')"
    model: str | None = db.value(query, alias)
    return model


def uses(db: Database, wanted: Iterable[str], models: Iterable[str] = ()) -> tuple[NameUse, ...]:
    """Each use of a name that a runtime could take for one of `wanted`, and all that concern `models`."""
    folded, own = set(map(names.folded, wanted)), set(map(str.lower, models))
    rows = db.run(
        "SELECT name, name, 'model' FROM names UNION ALL SELECT name, model, kind FROM aliases "
        "UNION ALL SELECT name, name, 'signed' FROM serials"
    )
    return tuple(NameUse(*row) for row in rows if row[1].lower() in own or names.folded(row[0]) in folded)


def put(db: Database, model: str, alias: Alias) -> None:
    row = (alias.name, model, "typed" if alias.by else "claimed", alias.by or alias.file)
    db.run("INSERT OR REPLACE INTO aliases VALUES (?, ?, ?, ?)", *row)


def take_away(db: Database, model: str, name: str, actor: str, *, renamed: bool = False) -> None:
    """Remembered, so that the model's next version does not claim the name again."""
    row = (name, model, "former" if renamed else "dropped", actor)
    db.run("INSERT OR REPLACE INTO aliases VALUES (?, ?, ?, ?)", *row)


def free(db: Database, name: str) -> None:
    """A model takes this name."""
    db.run("DELETE FROM aliases WHERE name = ? AND kind != 'dropped'", name)


def forget(db: Database, model: str, *, only_claimed: bool = False) -> None:
    db.run("DELETE FROM aliases WHERE model = ? AND (kind = 'claimed' OR NOT ?)", model, only_claimed)


def move(db: Database, old: str, new: str) -> None:
    """Rename a model, with its aliases."""
    db.run("UPDATE names SET name = ? WHERE name = ?", new, old)
    db.run("UPDATE aliases SET model = ? WHERE model = ?", new, old)
