"""The text of each way to copy, for bash. Every name and path passes through `quote`."""

import posixpath
import re
import shlex
from dataclasses import dataclass
from shlex import quote

from .evidence import STREAMS, Dial

COMPRESSORS = {"zstd": ("zstd", "-1", "-c", "-q"), "gzip": ("gzip", "-1", "-c")}
# As Hugging Face's Trainer, Accelerate, DeepSpeed and Megatron name them.
OPTIMIZER_FILES = ("optimizer*.pt", "optimizer*.bin", "*optim_states.pt", "distrib_optim.pt")


@dataclass(frozen=True)
class Side:
    """One end of a copy, as seen from the host where the command runs."""

    path: str  # what is copied, or the folder that receives it
    dial: Dial | None = None  # None where it is that host itself

    @property
    def ssh(self) -> list[str]:
        if self.dial is None:
            return []
        options = {"-p": str(self.dial.port), "-c": self.dial.cipher, "-J": self.dial.jump}
        return ["ssh", *(word for pair in options.items() if pair[1] for word in (pair[0], pair[1]))]

    @property
    def shell(self) -> str:
        """Runs the next word there, as a shell command."""
        return shlex.join([*self.ssh, f"{self.dial.user}@{self.dial.name}"]) if self.dial else "sh -c"

    def run(self, command: str) -> str:
        return f"{self.shell} {_readable(command)}" if self.dial else f"({command})"

    def for_rsync(self, path: str) -> str:
        if self.dial is None:
            return quote(path)
        if re.search(r"[*?\[]", path):  # the far rsync expands wildcards itself
            path = re.sub(r"([*?\[\\])", r"\\\1", path)
        host = f"[{self.dial.name}]" if ":" in self.dial.name else self.dial.name
        return quote(f"{self.dial.user}@{host}:{path}")


@dataclass(frozen=True)
class Copy:
    source: Side
    target: Side
    without_optimizer_files: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.source.path)

    def rsync(self) -> str:
        if (
            self.source.dial and "\\" in self.name
        ):  # it rejects what it pulls under such a name, unless listed
            listing = shlex.join(["printf", r"%s\0", f"./{self.name}"])
            return f"{listing} | {self._rsync} -ar --progress {self._listed_ends}"
        return f"{self._rsync} -a --progress {self.source.for_rsync(self.source.path)} {self._into_folder}"

    def tar(self, compressor: str | None = None) -> str:
        options = ["--no-unquote"] if "\\" in self.name else []
        options += [f"--exclude={pattern}" for pattern in self._left_out]
        pack, unpack = shlex.join(["tar", "-cf", "-", *options, f"./{self.name}"]), "tar -xf -"
        if compressor:
            pack, unpack = f"{pack} | {shlex.join(COMPRESSORS[compressor])}", f"{compressor} -dc | {unpack}"
        return self._pipe(pack, unpack)

    def verify(self, hasher: str) -> str:
        check = self._pipe(f"{self._find} -type f -exec {hasher} {{}} +", f"{hasher} -c --quiet -")
        return f"{check} && echo 'The copy matches.'"

    def file_streams(self) -> str:
        """Each stream writes its own range in place, and notes after every block how far it has come."""
        places = f"t={quote(posixpath.join(self.target.path, self.name))}; "
        return _FILE_STREAMS.format(
            at_source=f"{self.source.shell} {_readable(f'f={quote(self.source.path)}; ')}",
            at_target=f"{self.target.shell} {_readable(places)}",
            streams=STREAMS,
        )

    def folder_streams(self) -> str:
        """The files are dealt out by size. A last rsync adds the rest, and decides whether it worked."""
        listing = f"{self._in_parent} && {self._find} -type f -printf '%s %p\\0'"
        return _FOLDER_STREAMS.format(
            listing=self.source.run(listing),
            share=f"{self._rsync} -pt --no-implied-dirs {self._listed_ends}",
            finish=self.rsync(),
            streams=STREAMS,
        )

    @property
    def _into_folder(self) -> str:
        return self.target.for_rsync(self.target.path + "/")

    @property
    def _listed_ends(self) -> str:
        parent = self.source.for_rsync(posixpath.dirname(self.source.path) + "/")
        return f"--from0 --files-from=- {parent} {self._into_folder}"

    @property
    def _left_out(self) -> tuple[str, ...]:
        return OPTIMIZER_FILES if self.without_optimizer_files else ()

    @property
    def _find(self) -> str:
        tests = (word for pattern in self._left_out for word in ("!", "-name", pattern))
        return shlex.join(["find", f"./{self.name}", *tests])

    @property
    def _in_parent(self) -> str:
        return f"cd {quote(posixpath.dirname(self.source.path))}"

    @property
    def _rsync(self) -> str:
        # Brackets, as around an IPv6 jump host, are safe here: rsync splits this itself, with no shell.
        shell = " ".join(self.source.ssh or self.target.ssh)
        left_out = (f"--exclude={pattern}" for pattern in self._left_out)
        return shlex.join(["rsync", "-s", "--partial-dir=.rsync-partial", *left_out, "-e", shell])

    def _pipe(self, send: str, receive: str) -> str:
        sender = self.source.run(f"{self._in_parent} && {send}")
        receiver = self.target.run(f"cd {quote(self.target.path)} && {receive}")
        return f"(set -o pipefail; {sender} | {receiver})"


def strip_optimizer(python: str, file_format: str, key_pattern: str, source: str, copy: str) -> str:
    """Writes `copy`, which is `source` without its optimizer state."""
    script = _STRIP_SAFETENSORS if file_format == "safetensors" else _STRIP_PYTORCH
    arguments = shlex.join([python, "-c", script, source, copy, key_pattern])
    return f"mkdir -p {quote(posixpath.dirname(copy))} && {arguments}"


def _readable(word: str) -> str:
    """Double quotes where they are as safe, which spares the reader quotes within quotes."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else quote(word)


# The file is cut into about 128 blocks of n x 256 KiB, of which only the last is short.
# A login costs a dozen round trips, so all are made at once: each receiver says where to go on from,
# and the session that puts the file in its place is already waiting when the last stream ends.
_FILE_STREAMS = r"""(
  src() {{ {at_source}"$1" </dev/null; }}
  dst() {{ {at_target}"w=\$t.parts-$stamp; n=$n; $1"; }}
  stamp=$(src 'stat -c %s-%Y "$f"' | tail -n 1); [[ $stamp =~ ^[0-9]+-[0-9]+$ ]] || exit 1
  size=${{stamp%-*}}; n=$(( size / 262144 / 128 + 1 )); blocks=$(( size / 262144 / n + 1 ))
  stream() {{
    end=$(( blocks * $1 / {streams} )); to=$(( end - (end == blocks) ))
    coproc dst "i=$(( blocks * ($1 - 1) / {streams} )); to=$to;"' mkdir -p "$w" && cd "$w" || exit
      while [ $i -lt $to ] && [ -e $i ]; do i=$((i + 1)); done; echo; echo from $i
      put() {{ LC_ALL=C dd of=data bs=256K seek=$((i * n)) count=$n iflag=fullblock conv=notrunc; }}
      while [ $i -lt $to ]; do
        case $(put 2>&1) in *"$n+0 records out"*) : >$i; i=$((i + 1));; *) exit 1;; esac
      done
      put 2>/dev/null'
    receiver=$! pipe=${{COPROC[1]}} line=
    until [[ $line =~ ^from\ [0-9]+$ ]]; do read -r line <&"${{COPROC[0]}}" || exit 1; done
    skip=$(( ${{line#from }} * n )); count=$(( end * n - skip ))
    src "dd if=\"\$f\" bs=256K skip=$skip count=$count iflag=fullblock status=none" >&"$pipe" || exit
    exec {{pipe}}>&-; wait "$receiver"
  }}
  {{ pids=() result=whole
    for k in $(seq {streams}); do stream "$k" & pids+=($!); done
    for pid in "${{pids[@]}}"; do wait "$pid" || result=cut; done; echo "$result"
  }} | dst "size=$size;"' read result && [ $result = whole ] && [ $(stat -c %s "$w/data") = $size ] &&
    mv -T "$w/data" "$t" && rm -r "$w"' || {{ echo 'It was cut short. Run it again to resume.' >&2; exit 1; }}
)"""

_FOLDER_STREAMS = r"""(
  for k in $(seq {streams}); do
    {listing} </dev/null |
      sort -zrn | cut -zd' ' -f2- | split -t '\0' -n r/$k/{streams} |
      {share} &
  done
  wait
  {finish}
)"""

_STRIP_PYTORCH = """import re, sys, torch
def strip(x):
    if isinstance(x, dict):
        for key in list(x):
            if isinstance(key, str) and re.search(sys.argv[3], key): del x[key]
            else: strip(x[key])
    elif isinstance(x, (list, tuple)):
        for item in x: strip(item)
    return x
torch.save(strip(torch.load(sys.argv[1], map_location="cpu", weights_only=True)), sys.argv[2])"""

_STRIP_SAFETENSORS = """import json, re, sys
with open(sys.argv[1], "rb") as old, open(sys.argv[2], "wb") as new:
    size = int.from_bytes(old.read(8), "little")
    index = {k: v for k, v in json.loads(old.read(size)).items() if not re.search(sys.argv[3], k)}
    tensors = sorted((v for k, v in index.items() if k != "__metadata__"), key=lambda v: v["data_offsets"])
    spans, at = [v["data_offsets"] for v in tensors], 0
    for v, (start, end) in zip(tensors, spans):
        v["data_offsets"] = [at, at + end - start]
        at += end - start
    head = json.dumps(index).encode()
    head += b" " * (-len(head) % 8)
    new.write(len(head).to_bytes(8, "little") + head)
    for start, end in spans:
        old.seek(8 + size + start)
        new.write(old.read(end - start))"""
