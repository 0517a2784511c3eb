"""Whether a vocabulary, its ids and its merges agree with each other."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, groupby, islice, pairwise, repeat
from operator import eq, itemgetter, sub

from modelintake.core import limits, text
from modelintake.formats.report import quote
from modelintake.formats.tokenizers.tables import Tables, is_wording, readable

_ABSENT = -1
_LARGEST_ID = 2**31 - 1  # larger ones count as this, so that each takes four bytes
_IN_ORDER = 0.9  # the share of merges that take the next id, in a vocabulary that is numbered by its merges
_ANCHOR = 3  # merges in a row that show where the numbering stands
_MOST_LOST = 2_000  # missing tokens that are looked into
_BATCH = 65_536
_REACH = 64  # merges between two such rows


def disagreements(tables: Tables) -> Iterator[str]:
    """Each completes "The tokenizer ..."."""
    if tables.is_list and not any(tables.made()):
        return
    ids, twins = _look_up(tables)
    if shared := [f"{n} ({shown(token)})" for n, token in tables.tokens(twins).items() if is_wording(token)]:
        yield f"gives one id to two tokens: {text.some(shared)}"
    if _ABSENT in ids:
        absent = compress(chain.from_iterable(tables.made()), map(_ABSENT.__eq__, ids))
        if lost := _makeable(list(dict.fromkeys(islice(filter(is_wording, absent), _MOST_LOST))), tables):
            yield f"has merges that make {text.some(map(shown, lost))}, which its vocabulary lacks"
    _drop_repeats(ids)
    displaced = dict(islice(_displaced(ids), _REACH))
    if moved := [
        f"{shown(token)} has the id {number}, where its merge's place gives it {displaced[number]}"
        for number, token in tables.tokens(displaced).items()
        if is_wording(token)
    ]:
        yield f"has ids that were exchanged: {'; '.join(moved[:4])}{' and more' * (len(moved) > 4)}"


def shown(token: str) -> str:
    return quote(readable(token))


def _makeable(tokens: list[str], tables: Tables) -> list[str]:
    """Those that two tokens of the vocabulary make. A merge of pieces that it lacks never happens."""
    cuts = {t: [(t[:at], t[at:]) for at in range(1, min(len(t), _REACH))] for t in tokens}
    halves = {half for pairs in cuts.values() for pair in pairs for half in pair}
    present = {half for batch in (tables.vocabulary() if halves else ()) for half in halves & batch.keys()}
    return [token for token, pairs in cuts.items() if any(map(present.issuperset, pairs))]


def _look_up(tables: Tables) -> tuple["array[int]", set[int]]:
    """The id of what each merge makes, and the ids that come twice.

    A vocabulary past `TOKENS_AT_ONCE` is taken in parts, with one pass over the merges for each.
    """
    ids, twins, seen = array("i"), set[int](), bytearray()
    for part in _parts(tables):
        if in_order := all(map(eq, part.values(), count(len(seen)))):
            seen += b"\1" * len(part)
        for number in () if in_order or tables.is_list else part.values():
            if 0 <= number < limits.GGUF_ARRAY_ITEMS:
                if number >= len(seen):
                    seen += bytes(number + 1)
                if seen[number]:
                    twins.add(number)
                seen[number] = 1
        start = 0
        for made in tables.made():
            place = slice(start, start := start + len(made))
            ids[place] = array("i", map(part.get, map(hash, made), ids[place] or repeat(_ABSENT)))
        part.clear()
    return ids, twins


def _parts(tables: Tables) -> Iterator[dict[int, int]]:
    """Ids by the hash of their token, which takes a third of the token's own memory."""
    part: dict[int, int] = {}
    for batch in tables.vocabulary():
        if max(batch.values(), default=0) > _LARGEST_ID:
            batch = {token: min(number, _LARGEST_ID) for token, number in batch.items()}
        part.update(zip(map(hash, batch), batch.values(), strict=True))
        if len(part) >= limits.TOKENS_AT_ONCE:
            yield part
    if part:
        yield part


def _drop_repeats(ids: "array[int]") -> None:
    """Leave one of each run of equal ids. In place, since there may be millions."""
    firsts, end = map(itemgetter(0), groupby(ids)), 0
    while batch := array("i", islice(firsts, _BATCH)):
        ids[end : (end := end + len(batch))] = batch
    del ids[end:]


def _displaced(ids: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each id that breaks the numbering, with the id that belongs in its place.

    Training gives each new merge the next id. An id counts only where the merges on both sides of it go on
    with that numbering, so a vocabulary that was extended, pruned or sorted in another way has none.
    """
    steps = map(sub, islice(ids, 1, None), ids)
    most = int(len(ids) * (1 - _IN_ORDER)) + 4
    breaks = list(islice(compress(count(1), map((1).__ne__, steps)), most + 1))
    if len(breaks) > most:
        return
    anchors = [run for run in pairwise([0, *breaks, len(ids)]) if run[1] - run[0] >= _ANCHOR]
    for at, (_, end) in enumerate(anchors):
        offset = ids[end - 1] - (end - 1)
        for start, _ in anchors[at + 1 : at + 1 + _REACH // _ANCHOR]:
            if start - end <= _REACH and ids[start] - start == offset:
                between = ((ids[place], place + offset) for place in range(end, start))
                yield from (pair for pair in between if pair[0] not in (_ABSENT, pair[1]))
                break
    # At either end there is no numbering beyond to go by, so only a plain exchange counts there.
    for start, end in anchors[:1] + anchors[-1:]:
        offset = ids[start] - start
        for place in (*range(max(0, start - _ANCHOR), start), *range(end, min(len(ids), end + _ANCHOR))):
            other = ids[place] - offset
            if other != place and 0 <= other < len(ids) and ids[other] == place + offset:
                yield from ((ids[place], place + offset), (ids[other], other + offset))
