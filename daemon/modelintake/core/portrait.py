"""What `review` and `try` say of one model. The field names are a public contract."""

from msgspec import Struct

from modelintake.core.comparison import Comparison, Side
from modelintake.core.results import Result, Trial


class Wording(Struct, frozen=True):
    """What one template or system prompt puts before the model. All of it is outside text."""

    where: str
    source: str
    sha256: str
    plain_chat: str | None = None  # the whole prompt for one message
    adds: tuple[tuple[str, str], ...] = ()  # a kind of chat, and the prose that only it brings out
    unseen: tuple[str, ...] = ()  # prose in the source that no plain chat shows
    slight: tuple[tuple[str, str], ...] = ()  # a test, and the text that it adds, which did not hold it
    sought: tuple[str, ...] = ()  # the words that it looks for in what is said


class Portrait(Struct, frozen=True):
    """What a model's own files say. A fact that they do not give is None."""

    task: str | None = None
    family: str | None = None
    parameters: int | None = None
    quantisation: str | None = None
    context: int | None = None  # tokens
    weight_bytes: int | None = None
    cache_bytes_per_token: int | None = None  # of keys and values, in 16 bits
    made_from: tuple[str, ...] = ()  # the models that it names as its originals
    wordings: tuple[Wording, ...] = ()
    steering: tuple[str, ...] = ()  # settings that force or ban tokens, decoded
    disagreements: tuple[str, ...] = ()  # between the files of its tokenizer
    card: str | None = None
    unchecked: tuple[str, ...] = ()


class PortraitRequest(Struct, frozen=True):
    side: Side
    render: bool  # whether its templates have passed the rules that keep them from Python


class MemoryNeed(Struct, frozen=True):
    needed: int  # an estimate
    for_tokens: int  # the context that is counted in it
    free: int
    total: int


class Review(Struct, frozen=True, kw_only=True):
    result: Result
    model: Portrait
    memory: MemoryNeed | None = None
    brought_by: str | None = None  # who ran the command, for a model that no daemon took in
    brought_at: str | None = None  # the result's time is that of its latest verdict
    covered: tuple[str, ...] = ()  # paths that the evidence covers
    uncovered: tuple[str, ...] = ()
    replaces: Comparison | None = None  # A is the version that is installed
    originals: tuple[Comparison, ...] = ()  # A is an installed model that this one names
    not_checked: tuple[str, ...] = ()


class Exchange(Struct, frozen=True):
    prompt: str
    expect: str | None  # None for a question with no right answer
    answer: str
    matches: bool


class TriedModel(Struct, frozen=True):
    id: int
    name: str
    digest: str
    trial: Trial
    answers: tuple[Exchange, ...]


class Tryout(Struct, frozen=True):
    model: TriedModel
    installed: bool
    replaces: TriedModel | None = None

    @property
    def exit_code(self) -> int:
        return {"failed": 1, "not-tried": 2}.get(self.model.trial.outcome, 0)
