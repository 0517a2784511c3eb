"""A history as a list of steps, which can be played again and cut down to those that matter."""

import shutil
import tempfile
import traceback
from pathlib import Path

from tests.histories.driver import children_in_process
from tests.histories.model import Rules
from tests.histories.referee import Referee


class Disagreement(AssertionError):
    """The box did something that the design rules out. Holds the history up to there."""

    def __init__(self, error, policy, steps):
        lines = [f"policy {policy}", *(f"{name}{tuple(rest)}" for name, *rest in steps), f"=> {error}"]
        super().__init__("\n".join(lines))
        self.policy, self.steps = policy, steps
        self.check = steps[-1][0], *traceback.extract_tb(error.__traceback__)[-1][:2]


class Playing:
    """A new box, which is deleted at the end of a `with` block."""

    def __init__(self, policy):
        self._folder = Path(tempfile.mkdtemp(prefix="history-"))
        self._policy, self._steps = policy, []
        self.referee = Referee(self._folder / "root", Rules(**policy))

    def play(self, step, *arguments):
        self._steps.append((step, *arguments))
        try:
            getattr(self.referee, step)(*arguments)
        except AssertionError as error:
            raise Disagreement(error, self._policy, self._steps) from error

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for folder in self._folder.glob("**/"):
            folder.chmod(0o700)
        shutil.rmtree(self._folder)


def replay(policy, steps):
    with children_in_process(), Playing(policy) as playing:
        for step in steps:
            playing.play(*step)


def shorten(found):
    """The same disagreement, with every step left out that it can do without."""
    size = len(found.steps) // 2
    while size:
        end = len(found.steps) - 1
        while end > 0:
            start = max(end - size, 0)
            try:
                replay(found.policy, found.steps[:start] + found.steps[end:])
            except Disagreement as shorter:
                found = shorter if shorter.check == found.check else found
            except LookupError:
                pass  # a later step needs one of these
            end = min(start, len(found.steps) - 1)
        size //= 2
    return found
