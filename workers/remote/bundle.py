"""Packs a node program, and the node modules that it imports, into one script."""

import ast
import functools
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workers.node import runtime

_ROOT = Path(runtime.__file__).parents[2]

# Free of quotes and dollars, so that sh, csh and fish all pass it on unchanged.
BOOTSTRAP = (
    "-B -c 'import sys;sys.path[:]=filter(None,sys.path);"
    'sys.version_info<(3,6) and sys.exit("found Python "+sys.version[:6]);'
    "r=sys.stdin.buffer;exec(r.read(int(r.readline())))'"
)


def bundle(module: str, args: Any, *, deadline_s: float, silence_s: float) -> bytes:
    """What BOOTSTRAP reads: the script's length, then the script."""
    sources = _sources(module)
    order = {"module": module, "args": args, "deadline_s": deadline_s, "silence_s": silence_s}
    call = f"\nserve({json.dumps(order | {'sources': sources})!r})\n"
    script = (_sources(runtime.__name__)[runtime.__name__][0] + call).encode()
    return b"%d\n%s" % (len(script), script)


@functools.cache
def _sources(module: str) -> dict[str, tuple[str, bool]]:
    """Module name -> its source, and whether it is a package."""
    sources: dict[str, tuple[str, bool]] = {}
    wanted = [module]
    while wanted:
        name = wanted.pop()
        base = _ROOT.joinpath(*name.split("."))
        path = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
        if not name or name in sources or not path.is_file():
            continue
        source = path.read_text(encoding="utf-8")
        parent = name.rpartition(".")[0]
        sources[name] = (source, base.is_dir())
        imported = _imported_names(source, package=name if base.is_dir() else parent)
        wanted += [parent, *(other for other in imported if other.startswith("workers.node."))]
    return sources


def _imported_names(source: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
