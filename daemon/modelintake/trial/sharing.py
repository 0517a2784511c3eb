"""Trials run side by side only where each can have all the memory that it might take.

So a verdict never depends on what else was being tried.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from modelintake.core import limits, text
from modelintake.core.errors import Failure
from modelintake.system import patience, pulse
from modelintake.system.claims import Claims
from modelintake.system.root import Root
from modelintake.trial import memory

_EVERYTHING = 2**60
_RETRY_SECONDS = 0.2


class _Crowded(Exception):
    pass


@contextmanager
def memory_for_trial(root: Root, most: int | None) -> Iterator[None]:
    """Wait until `most` bytes are free and unclaimed, or no other trial runs. None stands for all.

    Raises Failure if those who hold the memory have been stopped.
    """
    amount, said = _EVERYTHING if most is None else most, False
    claims, stamp, stirred = Claims.on_memory(root), None, time.monotonic()

    def fitting(claimed: int) -> int:
        if claimed and claimed + amount > memory.budget():
            raise _Crowded
        return amount

    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(claims.claim(fitting))
                break
            except _Crowded:
                if not said:
                    said = True
                    patience.current().say(
                        "for another trial to end, because the memory is too small for both"
                    )
            if stamp != (stamp := claims.last_stirred()):
                stirred = time.monotonic()
            elif time.monotonic() - stirred > limits.STALLED_SECONDS:
                idle = text.duration(limits.STALLED_SECONDS)
                raise Failure("stalled", f"another trial holds the memory, with no sign of life for {idle}")
            pulse.beat()
            time.sleep(_RETRY_SECONDS)
        yield
