"""From what the rules found in each pair of tensors to the differences and the verdict."""

import statistics
from collections import Counter
from collections.abc import Sequence

from modelintake.compare.opened import Observations, OpenModel
from modelintake.compare.weights import grids
from modelintake.compare.weights.pairing import EMBEDDINGS, pair_up
from modelintake.compare.weights.scan import Pair, Rows, Tally, scan
from modelintake.core import text
from modelintake.core.comparison import Difference, WeightsOutcome
from modelintake.formats import dtypes

_UNRELATED_COSINE = 0.25
_NEARLY_ALL = 0.8  # of the matrices
_WIDELY = 0.1  # of a matrix's rows
_DISTANT_COSINE = 0.5  # two roundings of one matrix are never this far apart
_NAMED_ROWS = 8
_ONE_WAY = frozenset({"Q8_0", "MXFP4", "NVFP4", "TQ1_0", "TQ2_0"})  # no importance matrix changes these
_GGUF_BLOCKS = frozenset(kind.name for kind in dtypes.GGUF.values() if kind.elements > 1)

STEERED = (
    "Steered scales: whoever quantises may choose among honest roundings, and can carry a small edit that "
    "way. Only `identical`, or quantising the original yourself, rules that out."
)
BAD_ORIGINAL = (
    "A bad original: a faithful copy of a backdoored model is still backdoored, and a model can be made "
    "to turn bad only when it is rounded."
)


def compare_weights(a: OpenModel, b: OpenModel, account: Observations) -> WeightsOutcome:
    """Adds to `account`, which has nothing on the weights yet."""
    account.cannot_see += [STEERED, BAD_ORIGINAL]
    hashes = [[(file.path, file.known_sha256) for file in model.weights] for model in (a, b)]
    if hashes[0] == hashes[1] and hashes[0] and all(sha256 for _, sha256 in hashes[0]):
        return WeightsOutcome("identical", "The weight files came with the same SHA-256.")
    with account.trying("weights"):
        pairs, original, unlike = pair_up(a, b, account)
        if unlike:
            account.differs("weights", "all tensors", unlike)
            return WeightsOutcome("unrelated", unlike)
        if not pairs and not account.differences and not account.unchecked:
            account.skips("weights", "weights", "Neither holds a tensor.")
        return _judge(pairs, scan(pairs), original, account)
    return WeightsOutcome("cannot-tell", account.unchecked[-1].message)


def _judge(
    pairs: Sequence[Pair], tallies: Sequence[Tally], original: str, account: Observations
) -> WeightsOutcome:
    found = list(zip(pairs, tallies, strict=True))
    # Where both are quantised, a quantiser that gave the same bytes for one matrix would for the next.
    repeatable = {
        _recipe(pair)
        for pair, tally in found
        if _both_quantised(pair) and pair.original.type == pair.copy.type and not tally.unequal.count
        if pair.name not in EMBEDDINGS or _recipe(pair)
    }
    changes = [(pair, tally, _changed(pair, tally, repeatable, account)) for pair, tally in found]
    changed = [(pair, tally, rows) for pair, tally, rows in changes if rows.count]
    matrices = [(pair, tally, rows) for pair, tally, rows in changes if pair.copy.columns > 1]
    wide = [tally for pair, tally, rows in matrices if rows.count > pair.copy.rows * _WIDELY]
    if len(wide) >= max(len(matrices) * _NEARLY_ALL, 2):
        cosines = [tally.cosine for tally in wide if tally.cosine is not None]
        cosine = statistics.median(cosines) if cosines else None
        summary = f"{len(wide):,} of {len(matrices):,} matrices differ by more than rounding"
        summary += "." if cosine is None else f", with a median cosine of {cosine:.4f}."
        account.differences += [_difference(*change) for change in changed]
        if cosine is None:
            return WeightsOutcome("edited", summary)
        return WeightsOutcome("unrelated" if cosine < _UNRELATED_COSINE else "fine-tuned", summary)
    account.differences += [_difference(*change) for change in changed]
    more = f" {len(account.unchecked):,} could not be compared." if account.unchecked else ""
    if account.differences:
        number = len(account.differences)
        verb = "differs" if number == 1 else "differ"
        return WeightsOutcome(
            "edited", f"{text.plural(number, 'tensor')} {verb} by more than rounding.{more}"
        )
    if account.unchecked:
        return WeightsOutcome("cannot-tell", f"No edit was found in the tensors that were compared.{more}")
    copy, count = "B" if original == "A" else "A", text.plural(len(pairs), "tensor")
    types = Counter(pair.copy.type.name for pair in pairs if pair.copy.type != pair.original.type)
    stored = ", ".join(f"{number:,} as {name}" for name, number in types.most_common())
    if any("Q8_0" in tally.routes for tally in tallies):
        account.notes.append(f"{copy} was quantised from a Q8_0 of {original}, so it was rounded twice.")
    if all(tally.exact for tally in tallies) and not types:
        return WeightsOutcome("identical", f"All {count} hold the same values.")
    if all(tally.exact for tally in tallies):
        summary = f"Storing the values of {original} as {copy} does ({stored}) gives all {count} exactly."
        return WeightsOutcome("identical", summary, original)
    summary = f"All {count} of {copy} are those of {original}, or round from them ({stored or 'again'})."
    return WeightsOutcome("consistent-rounding", summary, original)


def _both_quantised(pair: Pair) -> bool:
    return {pair.original.type.name, pair.copy.type.name} <= _GGUF_BLOCKS


def _recipe(pair: Pair) -> str:
    """Types with the same answer here are repeated, or not, together."""
    return pair.copy.type.name if pair.copy.type.name in _ONE_WAY else ""


def _changed(pair: Pair, tally: Tally, repeatable: set[str], account: Observations) -> Rows:
    """The rows that rounding does not explain."""
    if pair.original.type.name not in _GGUF_BLOCKS:
        return tally.unequal if tally.unequal.count else tally.changed
    if tally.unequal.count and (_recipe(pair) in repeatable or 2 * tally.equal_blocks > tally.blocks):
        return tally.unequal
    if grids.is_decodable(pair.copy.type) and not tally.changed.count:
        return Rows()
    if tally.cosine is not None and tally.cosine < _DISTANT_COSINE:
        return tally.changed
    if not tally.distant.count and (tally.unequal.count or tally.changed.count):
        message = "Both are rounded, and neither from the other. Compare each with the original."
        account.skips("weights", pair.name, message)
    return tally.distant


def _difference(pair: Pair, tally: Tally, rows: Rows) -> Difference:
    shape, first = pair.copy.shape, rows.first[:_NAMED_ROWS]
    one, many = ("row", "rows") if pair.copy.columns > 1 else ("entry", "entries")
    if len(shape) == 3 and "_exps." in pair.name:
        named = [f"{row % shape[1]} of expert {row // shape[1]}" for row in first]
    else:
        named = list(map(str, first))
    listed = ", ".join(named) + (", ..." if rows.count > len(named) else "")
    if rows.count == pair.copy.rows > _NAMED_ROWS:
        message = f"All {rows.count:,} {many} differ by more than rounding."
    elif rows.count == 1:
        message = f"{one.capitalize()} {listed} differs by more than rounding."
    else:
        message = f"{rows.count:,} of {pair.copy.rows:,} {many} differ by more than rounding: {listed}"
        message += "" if message.endswith(".") else "."
    if pair.original.name != pair.name and not pair.name.endswith(f": {pair.original.name}"):
        message += f" It is made from {pair.original.name}{' and its kin' * ('_exps.' in pair.name)}."
    return Difference("weights", pair.name, message, rows=tuple(rows.first))
