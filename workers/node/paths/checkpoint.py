"""How much of a PyTorch or safetensors file is weights. Its pickle is read as data, and none of it is run."""

import collections
import io
import json
import pickletools
import re
import struct
import zipfile
from typing import IO, Any, Dict, List, Optional, Set, Tuple

MAX_INDEX_BYTES = 100 << 20  # safetensors' own limit
MAX_OPERATIONS = 5_000_000
LEGACY_MAGIC = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
ELEMENT_BYTES.update(ComplexFloat=8, ComplexDouble=16)
# What torch.load(weights_only=True) agrees to build.
PLAIN_GLOBAL = re.compile(
    r"torch(\._utils|\._tensor|\.storage|\.serialization|\.nn\.parameter)? \w+$"
    r"|collections (OrderedDict|Counter)$|_codecs encode$|(builtins|__builtin__) (set|bytearray|complex)$"
)

Storage = collections.namedtuple("Storage", "key size_bytes")


class Built:
    """Stands for whatever the pickle would have built, and keeps what it would have been built from."""

    def __init__(self, parts: List[Any]) -> None:
        self.parts = parts
        self.pairs: List[Tuple[Any, Any]] = []


def read(path: str, optimizer_key: str) -> Optional[Dict[str, Any]]:
    """None for a file of another kind. Raises ValueError for a damaged one."""
    with open(path, "rb") as file:
        head = file.read(len(LEGACY_MAGIC))
        file.seek(0)
        try:
            if head.startswith(b"PK\x03\x04"):
                return _zipped(file, optimizer_key)
            if head == LEGACY_MAGIC:
                return _weigh(*[_interpret(file) for _ in range(4)][-1], optimizer_key)  # after a preamble
            return _safetensors(file, optimizer_key) if head[8:9] == b"{" and head[4:8] == bytes(4) else None
        except (LookupError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError("it is damaged or cut short") from error


def _safetensors(file: IO[bytes], optimizer_key: str) -> Dict[str, Any]:
    (size,) = struct.unpack("<Q", file.read(8))
    if size > MAX_INDEX_BYTES:
        raise ValueError(f"its header is past the limit of {MAX_INDEX_BYTES:,} bytes")
    sizes = {False: 0, True: 0}
    for name, tensor in json.loads(file.read(size).decode()).items():
        if name != "__metadata__":
            start, end = tensor["data_offsets"]
            sizes[bool(re.search(optimizer_key, name))] += int(end - start)
    if 8 + size + sum(sizes.values()) > file.seek(0, io.SEEK_END):
        raise ValueError("it is cut short")
    return {"format": "safetensors", "weights_bytes": sizes[False], "optimizer_bytes": sizes[True]}


def _zipped(file: IO[bytes], optimizer_key: str) -> Optional[Dict[str, Any]]:
    with zipfile.ZipFile(file) as archive:
        entry = next((one for one in archive.infolist() if re.match(r"[^/]*/data\.pkl$", one.filename)), None)
        if entry is None:
            return None
        if entry.file_size > MAX_INDEX_BYTES:
            raise ValueError(f"its pickle is past the limit of {MAX_INDEX_BYTES:,} bytes")
        return _weigh(*_interpret(io.BytesIO(archive.read(entry))), optimizer_key)


def _interpret(file: IO[bytes]) -> Tuple[Any, Set[str]]:
    """The pickle's shape, and the names of all that it would import."""
    stack: List[Any] = []
    marks: List[int] = []
    memo: Dict[int, Any] = {}
    imports = set()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        name: str = opcode.name
        if count > MAX_OPERATIONS:
            raise ValueError(f"its pickle is past the limit of {MAX_OPERATIONS:,} operations")
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument or 0])
        else:
            before = opcode.stack_before
            if pickletools.markobject in before:
                start = marks.pop() - before.index(pickletools.markobject)
            else:
                start = len(stack) - len(before)
            taken, stack[start:] = stack[start:], []
            if name.endswith("GLOBAL"):
                argument, taken = argument or " ".join(taken), []
                imports.add(argument)
            stack += [_apply(name, argument, taken)] * len(opcode.stack_after)
            if name == "STOP":
                return taken[0], imports
    raise ValueError("its pickle is cut short")


def _apply(name: str, argument: Any, taken: List[Any]) -> Any:
    if name.startswith("SETITEM"):
        taken[0].pairs += zip(taken[1::2], taken[2::2])
    elif name.startswith(("APPEND", "ADDITEMS", "BUILD")):
        taken[0].parts += taken[1:]
    elif name == "BINPERSID" and taken[0].parts[0] == "storage":
        _, kind, key, _, elements = taken[0].parts[:5]
        return Storage(str(key), int(elements) * ELEMENT_BYTES.get(kind.split()[-1][: -len("Storage")], 1))
    elif name != "DUP":
        return Built(taken) if argument is None else argument
    return taken[0]


def _weigh(root: Any, imports: Set[str], optimizer_key: str) -> Dict[str, Any]:
    """Tensors that share a storage count once, and as weights if any weight uses it."""
    storages: Dict[bool, Dict[str, int]] = {False: {}, True: {}}
    seen = set()
    waiting = [(root, False)]
    while waiting:
        value, is_optimizer = waiting.pop()
        if isinstance(value, Storage):
            storages[is_optimizer][value.key] = value.size_bytes
        elif isinstance(value, Built) and (id(value), is_optimizer) not in seen:
            seen.add((id(value), is_optimizer))
            waiting += [(part, is_optimizer) for part in value.parts]
            waiting += [
                (item, is_optimizer or bool(isinstance(key, str) and re.search(optimizer_key, key)))
                for key, item in value.pairs
            ]
    return {
        "format": "pytorch",
        "weights_bytes": sum(storages[False].values()),
        "optimizer_bytes": sum(size for key, size in storages[True].items() if key not in storages[False]),
        "foreign_classes": sorted(name.replace(" ", ".") for name in imports if not PLAIN_GLOBAL.match(name))[
            :5
        ],
    }
