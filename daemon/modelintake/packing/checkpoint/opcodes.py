"""A pickle as plain data. Its opcodes are walked, and nothing that it names is imported or called.

A name becomes a `Global`, and a call of one of the few known names becomes a record of its arguments.
"""

import pickletools
import re
import warnings
from dataclasses import dataclass
from typing import Any, BinaryIO

from modelintake.core import limits, text
from modelintake.core.errors import Refusal
from modelintake.formats.dtypes import SAFETENSORS, TensorType

_STORAGES = {
    f"torch.{name}Storage": SAFETENSORS[kind]
    for name, kind in {
        "Double": "F64", "Float": "F32", "Half": "F16", "BFloat16": "BF16", "ComplexFloat": "C64",
        "Long": "I64", "Int": "I32", "Short": "I16", "Char": "I8", "Byte": "U8", "Bool": "BOOL",
        "storage.Untyped": "U8",
    }.items()
}  # fmt: skip
_DTYPES = {
    f"torch.{name}": SAFETENSORS[kind]
    for name, kind in {
        "float8_e5m2": "F8_E5M2", "float8_e4m3fn": "F8_E4M3", "float8_e5m2fnuz": "F8_E5M2FNUZ",
        "float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e8m0fnu": "F8_E8M0",
        "uint16": "U16", "uint32": "U32", "uint64": "U64",
    }.items()
}  # fmt: skip
_TENSOR, _PARAMETER = "torch._utils._rebuild_tensor", "torch._utils._rebuild_parameter"
_WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
_TENSOR_CLASSES = ("torch.Tensor", "torch.nn.parameter.Parameter")
_SEQUENCES = ("torch.Size", "builtins.set", "builtins.frozenset", "__builtin__.set", "__builtin__.frozenset")
# What training code saves beside the weights: a scheduler's counts, and the type and place of its tensors.
_COUNTER, _DEVICE = "collections.Counter", "torch.device"
_USUAL_DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")
_KNOWN = frozenset(
    {*_STORAGES, *_DTYPES, *_TENSOR_CLASSES, *_SEQUENCES, "collections.OrderedDict", _WITH_ATTRIBUTES}
    | {_TENSOR, f"{_TENSOR}_v2", f"{_TENSOR}_v3", _PARAMETER, f"{_PARAMETER}_with_state"}
    | {_COUNTER, _DEVICE, *(f"torch.{name}" for name in _USUAL_DTYPES)}
)
_OTHER_TENSORS = re.compile(
    r"torch\.(_utils\._rebuild_(qtensor|sparse_tensor|nested_tensor|meta_tensor_no_storage)"
    r"|qu?int(8|32)|ComplexDoubleStorage)"
)
_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT NONE STRING BINSTRING SHORT_BINSTRING
    UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8""".split()  # noqa: SIM905
)
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_NO_CONVERSION = (
    "Nothing in it was run. Do not load it elsewhere unless you trust its maker. Ask for safetensors, or for "
    "a checkpoint that holds only the model's `state_dict()`."
)


@dataclass(frozen=True)
class Global:
    name: str


@dataclass(frozen=True)
class Storage:
    """A run of bytes in the checkpoint, which several tensors may share."""

    key: str
    kind: TensorType
    size: int  # in bytes
    skip: int = 0  # bytes before the part that this reference means


@dataclass(frozen=True)
class StridedTensor:
    """`offset` and `strides` count elements. All of them lie inside the storage."""

    storage: Storage
    kind: TensorType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def damaged(why: str) -> Refusal:
    return Refusal("malformed", f"The checkpoint is damaged: {why}.")


def cut_short() -> Refusal:
    return Refusal("incomplete", "The checkpoint is cut short.")


def load(stream: BinaryIO, storages: dict[str, Storage]) -> object:
    """The next pickle in the stream. Each storage that it names is added to `storages`.

    Raises Refusal, or EOFError if the stream ends inside the pickle.
    """
    machine = _PickleMachine(storages)
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in old strings
            for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
                if count >= limits.CHECKPOINT_OPCODES:
                    most = limits.CHECKPOINT_OPCODES
                    raise Refusal("over-limit", f"Its pickle has more than {most:,} opcodes.")
                machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (IndexError, KeyError) as error:
        raise damaged("its pickle uses a value that it never made") from error
    except (ValueError, OverflowError) as error:
        if not stream.read(1):
            raise EOFError from error
        raise damaged(f"its pickle cannot be read ({text.shorten(str(error))})") from error


class _PickleMachine:
    def __init__(self, storages: dict[str, Storage]) -> None:
        self.stack: list[Any] = []
        self._below: list[list[Any]] = []  # the stacks under each mark
        self._memo: dict[int, object] = {}
        self._storages = storages

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "MARK":
                self._below.append(self.stack)
                self.stack = []
            case "POP":
                self._pop(1) if self.stack else self._marked()
            case "POP_MARK":
                self._marked()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._marked()
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._marked()
                self._top(dict).update(_mapping(items))
            case "BUILD":  # a state dict's `_metadata`, which holds no weights
                self._pop(1)
                self._top(dict)
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> object:
        if opcode in _LITERALS:
            return argument
        if opcode in _TUPLES:
            return tuple(self._pop(_TUPLES[opcode]))
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "DUP":
                return self.stack[-1]
            case "NEWTRUE" | "NEWFALSE":
                return opcode == "NEWTRUE"
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "LIST" | "FROZENSET":
                return self._marked()
            case "TUPLE":
                return tuple(self._marked())
            case "DICT":
                return _mapping(self._marked())
            case "GLOBAL":
                return _named(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _named(*self._pop(2))
            case "REDUCE":
                return _result(*self._pop(2))
            case "BINPERSID":
                return self._storage(self.stack.pop())
            case "INST":
                _named(*argument.split(" ", 1))
        message = f"Its pickle has the opcode {opcode}, which tensors and plain containers do not need."
        raise Refusal("pickle", message, fix=_NO_CONVERSION)

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self._below.pop()
        return items

    def _top(self, kind: type) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise damaged(f"its pickle fills something that is not a {kind.__name__}")
        return self.stack[-1]

    def _storage(self, reference: object) -> Storage:
        match reference:
            case ("storage", Global(name), str(key), _, int(count), *view) if name in _STORAGES:
                kind = _STORAGES[name]
                whole = Storage(key, kind, _count(count) * kind.size)
                if self._storages.setdefault(key, whole).size != whole.size:
                    raise damaged("it gives one storage two sizes")
                match view:
                    case [] | [None]:
                        return whole
                    case [(_, int(start), int(length))] if _count(start) + _count(length) <= count:
                        return Storage(key, kind, length * kind.size, start * kind.size)
        raise damaged("it refers to something that is not a storage")


def _named(module: object, name: object) -> Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise damaged("its pickle has a name that is not text")
    if (full := f"{module[: limits.NAME_BYTES]}.{name[: limits.NAME_BYTES]}") in _KNOWN:
        return Global(full)
    if _OTHER_TENSORS.fullmatch(full):
        message = f"Its pickle asks for {full}, a kind of tensor that safetensors cannot hold."
        raise Refusal("pickle", message, fix="Ask its maker for the weights as ordinary, dense tensors.")
    message = f"Its pickle asks for {full}, which is not a tensor or a plain container."
    raise Refusal("pickle", message, fix=_NO_CONVERSION)


def _mapping(items: list[Any]) -> dict[object, object]:
    """Keys are scalars, because hashing nested tuples can take any time and any depth of stack."""
    if len(items) % 2 or not all(isinstance(key, str | int | float | bytes | None) for key in items[::2]):
        raise damaged("a dictionary in it has a key that is no text or number")
    return dict(zip(items[::2], items[1::2], strict=True))


def _result(function: object, arguments: object) -> object:
    """What the call would have given."""
    if not isinstance(function, Global) or not isinstance(arguments, tuple):
        raise damaged("its pickle calls something that is not a name")
    name = function.name
    match arguments:
        case () if name == "collections.OrderedDict":
            return {}
        case (list(pairs),) if name == "collections.OrderedDict":  # as Python 2 wrote it
            if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
                return _mapping([item for pair in pairs for item in pair])
        case (dict(counts),) if name == _COUNTER:
            return counts
        case (str(place), *_) if name == _DEVICE:
            return place
        case (list() | tuple() as items,) if name in _SEQUENCES:
            return items
        case (StridedTensor() as tensor, *_) if name.startswith(_PARAMETER):
            return tensor
        case (Global(inner) as rebuild, Global(kind), given, _) if name == _WITH_ATTRIBUTES:
            if inner.startswith(_TENSOR) and kind in _TENSOR_CLASSES:
                return _result(rebuild, given)
        case (Storage() as storage, offset, shape, strides, _, _, Global(kind), *flags) if kind in _DTYPES:
            if name == f"{_TENSOR}_v3":
                return _tensor(storage, _DTYPES[kind], offset, shape, strides, flags)
        case (Storage() as storage, offset, shape, strides, *rest) if name in (_TENSOR, f"{_TENSOR}_v2"):
            return _tensor(storage, storage.kind, offset, shape, strides, rest[2:])
    raise damaged(f"its pickle calls {name} as no checkpoint does")


def _tensor(
    storage: Storage, kind: TensorType, offset: object, shape: object, strides: object, flags: list[object]
) -> StridedTensor:
    if any(flags):
        message = "A tensor in it is a conjugated or negated view, whose bytes are not its values."
        raise Refusal("unsupported-format", message, fix="Ask its maker for safetensors.")
    if (
        not isinstance(shape, tuple | list)
        or not isinstance(strides, tuple | list)
        or len(shape) != len(strides)
    ):
        raise damaged("a tensor's shape and strides do not agree")
    if len(shape) > limits.CHECKPOINT_DIMENSIONS:
        raise Refusal(
            "over-limit", f"A tensor in it has more than {limits.CHECKPOINT_DIMENSIONS} dimensions."
        )
    tensor = StridedTensor(
        storage, kind, _count(offset), tuple(map(_count, shape)), tuple(map(_count, strides))
    )
    end = tensor.offset + span(tensor.shape, tensor.strides)
    if 0 not in tensor.shape and end * kind.size > storage.size:
        raise damaged("a tensor reaches past the end of its storage")
    return tensor


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from a tensor's first to its last."""
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise damaged("a size or an offset in it is not a count")
    return value
