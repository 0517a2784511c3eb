"""Print each figure of docs/performance.md beside its target. Usage: python -m tests.bench [PART...]"""

import compileall
import sys

from modelintake.judge import workspace
from tests.bench import comparing, converting, copying, growing, measure, publishing, reading, resting, trial
from tests.support import PROJECT

PARTS = [
    *(
        copying.limit,
        copying.tiny_models,
        copying.safetensors,
        copying.gguf,
        copying.large,
        copying.shards,
        copying.slow_source,
        copying.page_cache,
    ),
    *(reading.headers, reading.finding, reading.limits, reading.scaling),
    *(growing.registering, growing.export, growing.tokenizer, growing.leftovers),
    *(comparing.diff, comparing.holds),
    publishing.publish,
    *(resting.commands, resting.idle, converting.convert, trial.trial),
]
BY_NAME = {part.__name__: part for part in PARTS}

if unknown := set(sys.argv[1:]) - BY_NAME.keys():
    sys.exit(f"There is no part {min(unknown)}. The parts are: {' '.join(BY_NAME)}")
compileall.compile_dir(PROJECT / "daemon", quiet=1)  # as an installed package is
for name in sys.argv[1:] or BY_NAME:
    with workspace() as top:
        BY_NAME[name](top)
sys.exit(f"Missed: {'; '.join(map(str.strip, measure.misses))}" if measure.misses else 0)
