"""What is to be copied, and the folder that it is to go to. Nothing is written to either."""

import bisect
import contextlib
import fnmatch
import itertools
import os
import shutil
import stat
import subprocess
import time
from typing import Any, Dict, List, Tuple

from workers.node.paths import checkpoint
from workers.node.runtime import Link

MAX_FILES = 1_000_000
LISTING_S = 120.0
SAMPLES, SAMPLE_BYTES = 64, 256 << 10
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
MAX_CHECKPOINT_FILES = 2_000

File = Tuple[int, str]  # size, path


def main(args: Dict[str, Any], link: Link) -> Dict[str, Any]:
    # The node's locale may be ASCII, while its file names are not.
    path = os.path.realpath(os.path.expanduser(os.fsdecode(args["path"].encode())))
    found = {"path": _text(path)}
    try:
        found.update(_source(path, args) if args["role"] == "source" else _destination(path, args["name"]))
    except OSError as error:
        where = f" ({_text(error.filename)})" if error.filename not in (None, path) else ""
        found["problem"] = f"{error.strerror or error}{where}"
    return found


def _source(path: str, args: Dict[str, Any]) -> Dict[str, Any]:
    is_folder = stat.S_ISDIR(os.stat(path).st_mode)
    if path == "/" or not (is_folder or os.path.isfile(path)):
        raise OSError("It is neither an ordinary file nor a folder that can be copied")
    files, outside_links = _list(path) if is_folder else ([(os.path.getsize(path), path)], 0)
    for _, name in files:
        if not os.access(name, os.R_OK):
            raise OSError(0, "Permission denied", name)
    files.sort(reverse=True)
    sample = _sample(files)
    apart = [
        file
        for file in files
        if is_folder
        and any(fnmatch.fnmatchcase(os.path.basename(file[1]), p) for p in args["optimizer_files"])
    ]
    return {
        "is_folder": is_folder,
        "identity": _identity(path),
        "files": len(files),
        "size_bytes": sum(size for size, _ in files),
        "heaviest_share_bytes": sum(size for size, _ in files[:: args["streams"]]),
        "outside_links": outside_links,
        "compression": [result for tool in args["compressors"] for result in _compress(tool, sample)],
        **_checkpoint(files, apart, is_folder, args["optimizer_key"]),
    }


def _list(root: str) -> Tuple[List[File], int]:
    files: List[File] = []
    outside_links, folders, stop_at = 0, [root], time.monotonic() + LISTING_S
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.is_symlink():
                outside_links += not os.path.realpath(entry.path).startswith(root + "/")
            elif entry.is_dir():
                folders.append(entry.path)
            elif entry.is_file():
                files.append((entry.stat().st_size, entry.path))
            if len(files) > MAX_FILES or time.monotonic() > stop_at:
                raise OSError(f"It is past the limit of {MAX_FILES:,} files, or {LISTING_S:.0f} s of listing")
    return files, outside_links


def _sample(files: List[File]) -> bytes:
    """Evenly through the bytes, and no byte twice."""
    ends = list(itertools.accumulate(size for size, _ in files))
    total, pieces = ends[-1] if ends else 0, []
    for position in range(0, total, max(SAMPLE_BYTES, total // SAMPLES)):
        index = bisect.bisect(ends, position)
        with open(files[index][1], "rb") as file:
            file.seek(position - ends[index] + files[index][0])
            pieces.append(file.read(SAMPLE_BYTES))
    return b"".join(pieces)


def _compress(command: List[str], sample: bytes) -> List[Dict[str, Any]]:
    with contextlib.suppress(OSError, subprocess.SubprocessError, ZeroDivisionError):
        began = time.perf_counter()
        packed = subprocess.check_output(command, input=sample, timeout=30)
        gb_s = len(sample) / (time.perf_counter() - began) / 1e9
        return [{"tool": command[0], "ratio": len(packed) / len(sample), "gb_s": gb_s}]
    return []


def _checkpoint(files: List[File], apart: List[File], is_folder: bool, optimizer_key: str) -> Dict[str, Any]:
    """`apart` are the files of a folder that hold optimizer state alone."""
    wanted = [
        file for file in set(files) - set(apart) if not is_folder or file[1].endswith(CHECKPOINT_SUFFIXES)
    ]
    if len(wanted) > MAX_CHECKPOINT_FILES:
        return {"checkpoint_problem": f"It has more than {MAX_CHECKPOINT_FILES:,} files of tensors."}
    parts: List[Dict[str, Any]] = []
    for _, name in wanted:
        try:
            parts += filter(None, [checkpoint.read(name, optimizer_key)])
        except ValueError as error:
            return {"checkpoint_problem": f"{_text(os.path.basename(name))} was not understood: {error}."}
    if not parts:
        return {}
    apart_bytes = sum(size for size, _ in apart)
    totals = {key: sum(part[key] for part in parts) for key in ("weights_bytes", "optimizer_bytes")}
    totals["optimizer_bytes"] += apart_bytes
    return {"checkpoint": dict(parts[0], optimizer_files_bytes=apart_bytes, **totals)}


def _destination(path: str, name: str) -> Dict[str, Any]:
    if not os.path.lexists(path):
        return {"exists": False}
    if not stat.S_ISDIR(os.stat(path).st_mode):
        raise OSError("It is not a folder")
    copy = os.path.join(path, os.fsdecode(name.encode()))
    lineage = [copy if os.path.exists(copy) else path]
    while lineage[-1] != "/":
        lineage.append(os.path.dirname(lineage[-1]))
    return {
        "is_writable": os.access(path, os.W_OK | os.X_OK),
        "free_bytes": shutil.disk_usage(path).free,
        "has_namesake": bool(name) and os.path.lexists(copy),
        "lineage": [_identity(place) for place in lineage],
    }


def _identity(path: str) -> str:
    """The same from every host that mounts it, as a device number is not."""
    status = os.stat(path)
    return f"{status.st_ino} {status.st_ctime_ns}"


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
