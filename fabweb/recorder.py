"""fabweb's recorder: where each training step's time goes, cheaply enough to leave on.

Copy this one file beside your training script. It needs Python 3.8 and torch, and nothing else.

    from recorder import record
    for batch in record(loader, "fabweb-traces", model):
        ...

Then run `fabweb analyze fabweb-traces`. Put `with recorder.span("checkpoint"):` around occasional work.
Whatever goes wrong in here is logged once and ends the recording; training carries on.
"""

# ruff: noqa: B905  (zip has no `strict` in Python 3.8)
from __future__ import annotations

import atexit
import bisect
import contextlib
import functools
import inspect
import itertools
import json
import logging
import multiprocessing.util
import os
import platform
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

__all__ = ["close", "record", "span"]

FORMAT = 1
SEGMENTS = 8  # the disk budget is spent in this many files, and the oldest goes first
WRITE_EVERY_S = 0.25  # the most that a killed process loses
FLUSH_WAIT_S = 2.0  # a stuck file system must not hold up the job
BACKLOG_STEPS = 4096  # nor fill its memory
MAX_MARKS = 50_000  # nor may a step that never ends
STALL_S, STALL_STEPS, STALL_REPEAT_S = 5.0, 3, 60.0  # when, and how often, a rank says where it is stuck
SETTING_PREFIXES = ("NCCL_", "TORCH_NCCL_", "RCCL_", "GLOO_", "FI_", "UCX_", "CUDA_", "PYTORCH_", "OMP_")
SECRET = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|(?<!P)KEY")
JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_JOB_NAME", "SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")

# Every collective passes through one of these operators, whether Python, DDP's reducer or a compiled graph
# launched it. Each has its type, and the argument that holds the whole array.
OPERATORS = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_coalesced_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "alltoall_": ("all_to_all", 1),
    "alltoall_base_": ("all_to_all", 1),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "gather_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "barrier": ("barrier", 0),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}
POINT_TO_POINT = ("send", "recv")
DATALOADER, COMPUTE, OTHER = "dataloader", "compute", "other"

_active: _Recorder | None = None
_folder: Any = None  # of the recording that was started last, even if it has failed since
_undo: list[Callable[[], Any]] = []


def record(
    batches: Iterable[Any],
    folder: str | os.PathLike[str] = "fabweb-traces",
    model: Any = None,
    *,
    max_mb: float = 64,
    first_step: int = 0,
) -> Any:
    """Wraps the training loop's dataloader, once or anew each epoch. Another folder starts a new recording.

    A step ends at the first fetch after an optimizer step. `model` is a module, or a list of all those that
    the loop calls; without it, host work before the optimizer step counts as compute. Each rank keeps at most
    `max_mb` on disk. Steps are numbered from `first_step`.
    """
    wrapper = _SizedBatches if hasattr(batches, "__len__") else _Batches
    return wrapper(batches, lambda: _start(folder, model, max_mb, first_step, not isinstance(batches, range)))


@contextlib.contextmanager
def span(name: str) -> Iterator[None]:
    """Names work such as "checkpoint" or "evaluation". "dataloader" and "compute" count as those phases."""
    opened = _safely(_Recorder.open_span, name)
    try:
        yield
    finally:
        if opened:
            _safely(_Recorder.close_span, *opened)


def close() -> None:
    """Writes what is left and takes every hook out of torch. A process that exits need not call it."""
    global _folder
    _finish()
    _folder = None
    while _undo:
        with contextlib.suppress(Exception):
            _undo.pop()()


def _finish() -> None:
    global _active
    _safely(_Recorder.finish)
    _active = None


def _safely(method: Callable[..., Any], *arguments: Any) -> Any:
    if _is_compiling() or _active is None:
        return None
    try:
        return method(_active, *arguments)
    except Exception as error:
        _give_up(error)
        return None


def _give_up(error: Exception) -> None:
    global _active
    _active = None
    logging.getLogger("fabweb").warning("fabweb's recorder has stopped, and training goes on: %r", error)


def _forget_in_child() -> None:
    global _active
    _active = None


_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def _never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """What torch.compiler.disable does, at a fraction of its cost for each call."""
    try:
        from torch._C._dynamo.eval_frame import set_eval_frame
        from torch._dynamo.eval_frame import skip_code
    except ImportError:
        return torch.compiler.disable(function)

    @functools.wraps(function)
    def uncompiled(*arguments: Any, **options: Any) -> Any:
        before = set_eval_frame(None)
        try:
            return function(*arguments, **options)
        finally:
            set_eval_frame(before)

    skip_code(uncompiled.__code__)  # type: ignore[attr-defined]
    uncompiled._torchdynamo_disable = True  # type: ignore[attr-defined]
    return uncompiled


def _start(folder: Any, model: Any, max_mb: float, first_step: int, times_loader: bool) -> None:
    global _active, _folder
    if _folder == (folder,):
        return
    close()
    _folder = (folder,)
    try:
        models = [] if model is None else list(model) if isinstance(model, (list, tuple)) else [model]
        gpu = _find_gpu(models)
        clock = _HostClock() if gpu is None else _GpuClock(gpu)
        _watch_phases(models)
        header = _describe_rank(clock, gpu, _watch_collectives(gpu is not None))
        log = _Log(Path(folder).absolute(), header, int(max_mb * 1e6))
        _active = _Recorder(clock, log, int(first_step), times_loader)
        threading.Thread(target=_active.keep_writing, name="fabweb-recorder", daemon=True).start()
        os.register_at_fork(after_in_child=_forget_in_child)
        atexit.register(_finish)
        multiprocessing.util.Finalize(None, _finish, exitpriority=0)  # its children can skip atexit
    except Exception as error:
        _give_up(error)


class _Batches:
    """Stands in for the dataloader: `sampler`, `dataset` and the rest are the original's."""

    def __init__(self, batches: Iterable[Any], start: Callable[[], None]) -> None:
        self._batches, self._start = batches, start
        self._iterator: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)

    def __iter__(self) -> Iterator[Any]:
        self._start()
        _safely(_Recorder.fetching)
        try:
            for batch in self._batches:
                _safely(_Recorder.fetched)
                yield batch
                del batch  # the loop may have freed it on purpose
                _safely(_Recorder.fetching)
        finally:
            _safely(_Recorder.loop_ended)

    def __next__(self) -> Any:
        self._iterator = self._iterator or iter(self)
        return next(self._iterator)


class _SizedBatches(_Batches):
    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]


class _HostClock:
    """A mark is a moment on this clock."""

    name = "host"

    mark: Any = staticmethod(time.perf_counter_ns)

    def mark_end(self, collective: _Collective, future: Any) -> bool:
        # This sets `collective.end` using only built-ins. It runs on gloo's thread just when the step is
        # waiting, and a Python frame there would have to map and unmap a stack each time.
        stamp = map(setattr, (collective,), ("end",), iter(time.perf_counter_ns, None))
        future.add_done_callback(functools.partial(next, stamp))
        return True

    def begin_step(self) -> None:
        self.thread = threading.get_ident()

    def is_capturing(self) -> bool:
        return False

    def holds_up_step(self, stream: Any = None) -> bool:
        return threading.get_ident() == self.thread

    def reached(self, mark: Any) -> bool:
        return mark is not None

    def between_us(self, earlier: Any, later: Any) -> int:
        return (later - earlier + 500) // 1000


class _GpuClock(_HostClock):
    """A mark is a CUDA event, read only once the GPU has passed it: the host never waits for one."""

    name = "device"

    def __init__(self, device: int) -> None:
        self.device = device
        self.followers: dict[str, Any] = {}  # for each group, a stream that trails its collectives

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def mark_end(self, collective: _Collective, future: Any) -> bool:
        """NCCL's futures are done at once, and waiting for one holds up only the current stream.

        A callback would instead borrow streams from the pool in turn, and so hold up the job's own.
        """
        if not future.done():
            return False
        if collective.group not in self.followers:
            self.followers[collective.group] = torch.cuda.Stream(self.device)
        with torch.cuda.stream(self.followers[collective.group]):
            future.wait()
            collective.end = self.mark()
        return True

    def begin_step(self) -> None:
        super().begin_step()
        self.stream = torch.cuda.current_stream(self.device)

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def holds_up_step(self, stream: Any = None) -> bool:
        return (stream or torch.cuda.current_stream(self.device)) == self.stream

    def reached(self, mark: Any) -> bool:
        return mark is not None and mark.query()

    def between_us(self, earlier: Any, later: Any) -> int:
        return round(earlier.elapsed_time(later) * 1000)


class _Collective:
    __slots__ = ("channel", "end", "group", "sequence", "size_bytes", "start")

    def __init__(self, channel: int, group: str, sequence: int, size_bytes: int, start: Any) -> None:
        self.channel, self.group, self.sequence, self.size_bytes = channel, group, sequence, size_bytes
        self.start = start
        self.end: Any = None


class _Step:
    def __init__(self, start: Any) -> None:
        self.start, self.end = start, None
        self.labels: dict[str, Any] = {}
        self.phases: list[tuple[Any, str]] = []  # each lasts until the next
        self.collectives: list[_Collective] = []
        self.waits: list[tuple[Any, Any]] = []  # communication, throughout
        self.stalls: list[tuple[Any, Any]] = []  # communication, as far as a collective was running
        self.spans: list[tuple[Any, Any, str]] = []
        self.optimized, self.marks = False, 0

    def summary(self, clock: _HostClock, time_us: int, times_loader: bool) -> dict[str, Any]:
        def at(mark: Any) -> int:
            return clock.between_us(self.start, mark)

        length = at(self.end)
        timed = [
            (at(c.start) if clock.reached(c.start) else length, at(c.end) if clock.reached(c.end) else None)
            for c in self.collectives
        ]
        blocked = [(at(start), at(end)) for start, end in self.waits]
        if self.stalls:
            running = _Intervals((start, length if end is None else end) for start, end in timed)
            for start, end in self.stalls:
                blocked += running.clipped(at(start), at(end))
        exposed = _Intervals(blocked)

        spent = {DATALOADER: 0, COMPUTE: 0, OTHER: 0}
        edges = [at(mark) for mark, _ in self.phases] + [length]
        for (_, phase), start, end in zip(self.phases, edges, edges[1:]):
            spent[phase] += max(end - start - exposed.within(start, end), 0)
        shares, counted = [0] * len(timed), 0  # where several run, the wait is for the next one to end
        for end, start, index in sorted((e, s, i) for i, (s, e) in enumerate(timed) if e is not None):
            shares[index], counted = exposed.within(min(max(start, counted), end), end), end
        rows: list[int] = []
        for c, (start, finish), share in zip(self.collectives, timed, shares):
            duration = -1 if finish is None else max(finish - start, 0)
            rows += (c.channel, c.sequence, c.size_bytes, start, duration, share)
        line = {
            **self.labels,
            "time_us": time_us,
            "step_us": length,
            "dataloader_us": spent[DATALOADER] if times_loader else None,
            "compute_us": spent[COMPUTE],
            "communication_us": exposed.within(0, length),
            "collectives": rows,
        }
        if self.spans:
            line["spans"] = [[name, at(start), at(end) - at(start)] for start, end, name in self.spans]
        return line


class _Intervals:
    """The union of some intervals."""

    def __init__(self, intervals: Iterable[tuple[int, int]]) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        for start, end in sorted(intervals):
            if self.ends and start <= self.ends[-1]:
                self.ends[-1] = max(self.ends[-1], end)
            elif end > start:
                self.starts.append(start)
                self.ends.append(end)

    def clipped(self, start: int, end: int) -> list[tuple[int, int]]:
        overlapping = range(bisect.bisect_right(self.ends, start), bisect.bisect_left(self.starts, end))
        return [(max(self.starts[i], start), min(self.ends[i], end)) for i in overlapping]

    def within(self, start: int, end: int) -> int:
        return sum([last - first for first, last in self.clipped(start, end)])


class _Recorder:
    """Takes marks on the training thread, and leaves the disk to a thread of its own."""

    def __init__(self, clock: _HostClock, log: _Log, first_step: int, times_loader: bool) -> None:
        self.clock, self.log, self.times_loader = clock, log, times_loader
        self.first_step = self.number = first_step
        self.sees_forward = self.sees_optimizer = self.closing = False
        self.batches = self.backward_depth = 0
        self.phase, self.span = OTHER, ""
        self.graph_task = -1
        self.backward_computed: Any = None
        self.channels: dict[tuple[Any, ...], tuple[int, Iterator[int]]] = {}
        self.sequences: dict[Any, Iterator[int]] = {}
        self.latest: dict[int, _Collective] = {}
        self.endless: dict[int, tuple[Any, _Collective, str]] = {}  # only a wait shows that these are over
        self.unread: deque[_Step] = deque(maxlen=BACKLOG_STEPS)
        self.outbox: deque[dict[str, Any]] = deque(maxlen=BACKLOG_STEPS)
        self.flushes: deque[threading.Event] = deque()
        self.wake = threading.Event()
        self.progress_s = self.optimized_s = self.reported_s = time.monotonic()
        self.stall_s = STALL_S
        self.time_us = time.time_ns() // 1000
        clock.begin_step()
        self.read_until = clock.mark()
        self.step = _Step(self.read_until)

    def is_timing(self) -> bool:
        if self.span or self.clock.is_capturing():
            return False
        self.step.marks += 1
        return self.step.marks <= MAX_MARKS

    def enter(self, phase: str) -> None:
        if phase != self.phase and self.is_timing():
            self.phase = phase
            self.step.phases.append((self.clock.mark(), phase))

    def fetching(self) -> None:
        self.end_step()
        self.enter(DATALOADER)

    def fetched(self) -> None:
        self.batches += 1
        self.enter(OTHER if self.sees_forward else COMPUTE)

    def loop_ended(self) -> None:
        if self.end_last_step() or self.phase == DATALOADER:
            self.enter(OTHER)
            self.flush()

    def forward_began(self) -> None:
        self.sees_forward = True
        if torch.is_grad_enabled() or not self.step.optimized:  # otherwise it is an evaluation
            self.enter(COMPUTE)

    def backward_began(self) -> None:
        self.backward_depth += 1
        self.enter(COMPUTE)

    def backward_ended(self) -> None:
        self.backward_depth -= 1
        if self.backward_depth:
            return
        if self.backward_computed is not None and self.is_timing():
            self.step.stalls.append((self.backward_computed, self.clock.mark()))
        self.backward_computed = None
        if self.sees_forward:
            self.enter(OTHER)

    def optimized(self) -> None:
        self.step.optimized, self.optimized_s = True, time.monotonic()
        if not self.backward_depth:
            self.enter(OTHER)

    def open_span(self, name: str) -> tuple[str, str, Any] | None:
        if threading.get_ident() != self.clock.thread or not self.is_timing():
            return None
        before = self.phase
        if name in (DATALOADER, COMPUTE):
            self.times_loader |= name == DATALOADER
            self.enter(name)
            return name, before, None
        self.enter(OTHER)
        self.span = str(name) or OTHER
        return self.span, before, self.clock.mark()

    def close_span(self, name: str, before: str, start: Any) -> None:
        if start is not None:
            self.span = ""
            if self.is_timing():
                self.step.spans.append((start, self.clock.mark(), name))
        self.enter(COMPUTE if name == DATALOADER and not self.sees_forward else before)

    def end_last_step(self) -> bool:
        """No fetch shows where it ends, and a final save after the loop must not pass for a stall."""
        lingered = time.monotonic() - self.optimized_s > self.optimized_s - self.progress_s
        return self.step.optimized and not lingered and self.end_step()

    def end_step(self) -> bool:
        """Until an optimizer has stepped, each batch is provisionally a step: some loops have none."""
        step = self.step
        if not (step.optimized or (self.batches and not self.sees_optimizer)):
            return False
        if self.span or self.clock.is_capturing():
            return False
        provisional = not step.optimized
        if step.optimized and not self.sees_optimizer:
            self.sees_optimizer = True
            provisional, self.number = self.number != self.first_step, self.first_step
        step.labels = {"step": self.number}
        if step.marks > MAX_MARKS:
            step.labels["overflow"] = True
        if provisional:
            step.labels["provisional"] = True
        self.clock.begin_step()
        step.end = self.clock.mark()
        self.step = _Step(step.end)
        self.step.phases.append((step.end, self.phase))
        self.number, self.batches = self.number + 1, 0
        now = time.monotonic()
        self.progress_s, self.stall_s = now, max(STALL_S, STALL_STEPS * (now - self.progress_s))
        self.unread.append(step)
        if self.clock.name == "device":  # a query from another thread would break a CUDA graph's capture
            self.read_steps()
        return True

    def read_steps(self) -> None:
        """A collective may outlast its step; it is given one more to end in."""
        reached, unread = self.clock.reached, self.unread
        while unread and reached(unread[0].end):
            step = unread[0]
            overdue = self.closing or (len(unread) > 1 and reached(unread[1].end))
            if not (overdue or all(reached(collective.end) for collective in step.collectives)):
                return
            unread.popleft()
            for key, (_, collective, _) in list(self.endless.items()):
                if collective in step.collectives:
                    self.endless.pop(key, None)
            if step.start is not self.read_until:  # steps were dropped while the disk hung
                self.time_us += self.clock.between_us(self.read_until, step.start)
            line = step.summary(self.clock, self.time_us, self.times_loader)
            self.time_us, self.read_until = self.time_us + line["step_us"], step.end
            self.outbox.append(line)

    def launching(self, kind: str, group: Any, tensors: Any, peer: int | None) -> _Collective | None:
        size_bytes, tensor = _weigh(tensors)
        if tensor is None or tensor.is_meta:
            return None
        group = dist.ProcessGroup.unbox(group)
        key = (group.group_name, kind, tensor.dtype, peer)
        channel, sequence = self.channels.get(key) or self.open_channel(key, group)
        start = self.clock.mark() if self.is_timing() else None
        size_bytes = 0 if kind == "barrier" else size_bytes
        collective = self.latest[channel] = _Collective(channel, key[0], next(sequence), size_bytes, start)
        if start is not None:
            self.step.collectives.append(collective)
            task = torch._C._current_graph_task_id()
            if task not in (-1, self.graph_task):
                # DDP waits for its buckets in such a callback too, and queues it after this one.
                self.graph_task = task
                torch.autograd.Variable._execution_engine.queue_callback(_backward_computed)
        return collective

    def open_channel(self, key: tuple[Any, ...], group: Any) -> tuple[int, Iterator[int]]:
        """Collectives are counted per group; sends and receives per peer and direction."""
        name, kind, dtype, peer = key
        ranks = _ranks_of(group)
        counted = (name, kind, peer) if kind in POINT_TO_POINT else name
        channel = self.channels[key] = (
            len(self.channels),
            self.sequences.setdefault(counted, itertools.count()),
        )
        self.log.definitions.append(
            {
                "channel": channel[0],
                "type": kind,
                "dtype": str(dtype).replace("torch.", ""),
                "group": name,
                "description": getattr(group, "group_desc", ""),
                "ranks": _as_ranges(ranks),
                "peer": ranks[peer] if peer is not None and ranks else None,
            }
        )
        return channel

    def launched(self, collective: _Collective, kind: str, result: Any) -> None:
        if collective.start is None:
            return
        now = self.clock.mark()
        if self.clock.holds_up_step():
            self.step.waits.append((collective.start, now))
        work = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        if kind not in POINT_TO_POINT:
            if work is None:  # NCCL ran it on this very stream
                collective.end = now
                return
            try:
                future = work.get_future()
            except RuntimeError:  # not every backend has one for every type
                future = None
            if future is not None and self.clock.mark_end(collective, future):
                return
        self.endless[id(collective if work is None else work)] = work, collective, kind

    def computed(self) -> None:
        if self.backward_depth and self.is_timing():
            self.backward_computed = self.clock.mark()

    def waiting(self, stream: Any = None) -> Any:
        return self.clock.mark() if self.is_timing() and self.clock.holds_up_step(stream) else None

    def stalled(self, start: Any) -> None:
        self.step.stalls.append((start, self.clock.mark()))

    def waited(self, start: Any, work: Any) -> None:
        """`work` is None after waiting for a functional collective."""
        if (start is None and not self.endless) or self.clock.is_capturing():
            return
        now = self.clock.mark()
        if start is not None:
            self.step.waits.append((start, now))
        if entry := self.endless.pop(id(work), None):
            entry[1].end = now
        elif work is None or self.clock.name == "device":  # NCCL gives a batch of sends one new Work
            for key, (_, collective, kind) in list(self.endless.items()):
                if work is not None or kind not in POINT_TO_POINT:
                    collective.end = now
                    self.endless.pop(key, None)

    def whereabouts(self, state: str) -> dict[str, Any]:
        """The last collective entered on each channel. This thread may not ask a GPU what has finished."""
        on_host = self.clock.name == "host"
        return {
            "state": state,
            "at_step": self.number,
            "time_us": time.time_ns() // 1000,
            "idle_s": round(time.monotonic() - self.progress_s, 3),
            "phase": self.span or self.phase,
            "entered": [
                [c.channel, c.sequence, c.size_bytes, c.end is not None if on_host and c.start else None]
                for c in list(self.latest.values())
            ],
        }

    def flush(self) -> None:
        written = threading.Event()
        self.flushes.append(written)
        self.wake.set()
        written.wait(FLUSH_WAIT_S)

    def finish(self) -> None:
        self.end_last_step()
        self.closing, deadline = True, time.monotonic() + FLUSH_WAIT_S
        while self.clock.name == "device" and self.unread and time.monotonic() < deadline:
            time.sleep(0.001)
            self.read_steps()
        self.flush()

    def keep_writing(self) -> None:
        while _active is self:
            self.wake.wait(WRITE_EVERY_S)
            self.wake.clear()
            waiting = [self.flushes.popleft() for _ in range(len(self.flushes))]
            try:
                self.write(last=self.closing and bool(waiting))
            except Exception as error:
                _give_up(error)
            for written in waiting:
                written.set()

    def write(self, last: bool) -> None:
        if self.clock.name == "host":  # many steps at once cost less than each on the training thread
            self.read_steps()
        lines = [self.outbox.popleft() for _ in range(len(self.outbox))]
        now, since = time.monotonic(), self.progress_s
        repeat_s = min(self.reported_s - since, STALL_REPEAT_S)
        if last or (now - since > self.stall_s and now - self.reported_s > repeat_s):
            self.reported_s = now
            lines.append(self.whereabouts("closed" if last else "stalled"))
        self.log.write(lines)


class _Log:
    """Files that are only ever appended to or deleted. Each begins with all that is needed to read it."""

    def __init__(self, folder: Path, header: dict[str, Any], max_bytes: int) -> None:
        self.name = f"rank{header['rank']:05d}"
        self.folder, self.header, self.max_bytes = folder / self.name, header, max_bytes
        self.definitions: list[dict[str, Any]] = []
        self.defined = self.size = self.segments = 0
        self.path: Path | None = None

    def write(self, lines: list[dict[str, Any]]) -> None:
        if self.path and not lines:
            return
        text = self.new_definitions() if self.path else self.begin_segment()
        for line in lines:
            if self.size + len(text) > self.max_bytes // SEGMENTS:
                self.append(text)
                text = self.begin_segment()
            text += _encode(line) + "\n"
        self.append(text)

    def new_definitions(self) -> str:
        new = self.definitions[self.defined :]
        self.defined += len(new)
        return "".join(_encode(definition) + "\n" for definition in new)

    def append(self, text: str) -> None:
        # Closing is what shows the lines to other clients of a network file system.
        with open(str(self.path), "ab") as file:
            self.size += file.write(text.encode())

    def begin_segment(self) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        # Half a segment is spare, since each runs over by up to a line.
        room = self.max_bytes - self.max_bytes * 3 // (2 * SEGMENTS)
        for path in sorted(self.folder.glob(f"{self.name}.*.jsonl"), reverse=True):
            room -= path.stat().st_size
            if room < 0:
                path.unlink()
        self.path = self.folder / f"{self.name}.{self.header['attempt']}.{self.segments:06d}.jsonl"
        self.defined, self.size, self.segments = 0, 0, self.segments + 1
        return _encode(self.header) + "\n" + self.new_definitions()


_encode = json.JSONEncoder(separators=(",", ":")).encode


def _weigh(tensors: Any) -> tuple[int, Any]:
    """The bytes in a tensor or in nested lists of them, and one of the tensors."""
    if not isinstance(tensors, (list, tuple)):
        return tensors.numel() * tensors.element_size(), tensors
    total, tensor = 0, None
    for part in tensors:
        size, tensor = _weigh(part)
        total += size
    return total, tensor


def _ranks_of(group: Any) -> list[int]:
    try:
        return dist.get_process_group_ranks(group)
    except (KeyError, ValueError):  # made without torch.distributed's knowledge
        return []


def _as_ranges(ranks: list[int]) -> list[list[int]]:
    """[first, count, stride] triples: a group of 16,384 ranks takes one."""
    ranges: list[list[int]] = []
    for rank in ranks:
        last = ranges[-1] if ranges else None
        if last and last[1] == 1:
            last[1:] = 2, rank - last[0]
        elif last and rank == last[0] + last[1] * last[2]:
            last[1] += 1
        else:
            ranges.append([rank, 1, 1])
    return ranges


def _find_gpu(models: list[Any]) -> int | None:
    for model in models:
        for parameter in model.parameters():
            if parameter.is_cuda:
                return parameter.device.index
    # No model was given, or its parameters are offloaded. Pinned memory alone also initializes CUDA.
    if torch.cuda.is_initialized() and torch.cuda.max_memory_reserved():
        return torch.cuda.current_device()
    return None


def _describe_rank(clock: _HostClock, gpu: int | None, sees_collectives: bool) -> dict[str, Any]:
    joined = dist.is_available() and dist.is_initialized()
    rank = dist.get_rank() if joined else int(os.environ.get("RANK", 0))
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "kernel": platform.release(),
    }
    device = None
    if gpu is not None:
        properties = torch.cuda.get_device_properties(gpu)
        uuid = getattr(properties, "uuid", None)
        device = {"index": gpu, "name": properties.name, "uuid": uuid and f"GPU-{uuid}"}
        versions["hip" if torch.version.hip else "cuda"] = torch.version.hip or torch.version.cuda
        with contextlib.suppress(Exception):
            versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
        with contextlib.suppress(OSError):
            versions["driver"] = Path("/sys/module/nvidia/version").read_text().strip()
    return {
        "fabweb": FORMAT,
        "attempt": _agree_on_attempt(rank, joined),
        "rank": rank,
        "world_size": dist.get_world_size() if joined else int(os.environ.get("WORLD_SIZE", 1)),
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "backend": str(dist.get_backend()) if joined else None,
        "clock": clock.name,
        "sees_collectives": sees_collectives,
        "gpu": device,
        "versions": versions,
        "job": {name: os.environ[name] for name in JOB_VARIABLES if name in os.environ},
        "settings": {
            name: value
            for name, value in sorted(os.environ.items())
            if name.startswith(SETTING_PREFIXES) and not SECRET.search(name)
        },
    }


def _agree_on_attempt(rank: int, joined: bool) -> str:
    """The first rank to get here names the attempt, through the job's store: no rank waits for another."""
    attempt = time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()) + os.urandom(3).hex()
    if not joined:
        return attempt
    store = dist.distributed_c10d._get_default_store()
    generation = store.add(f"fabweb/starts/{rank}", 1)  # an elastic agent's store outlives its workers
    return store.compare_set(f"fabweb/attempt/{dist.get_world_size()}/{generation}", "", attempt).decode()


# These are plain functions of the module, so that a hooked model can still be copied and pickled.
def _forward_began(*_: Any) -> None:
    _safely(_Recorder.forward_began)


def _optimizer_began(*_: Any) -> None:
    _safely(_Recorder.enter, COMPUTE)


def _optimizer_ended(*_: Any) -> None:
    _safely(_Recorder.optimized)


def _backward_computed() -> None:
    _safely(_Recorder.computed)


def _surround(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., Any]) -> None:
    """`before` gets the call's first argument; `after` gets what `before` gave, and that argument."""
    original, as_stored = getattr(owner, name), vars(owner)[name]

    @_never_compiled
    @functools.wraps(original)
    def surrounded(*arguments: Any, **options: Any) -> Any:
        first = arguments[0] if arguments else None
        token = _safely(before, first)
        try:
            return original(*arguments, **options)
        finally:
            _safely(after, token, first)

    def restore() -> None:
        if getattr(owner, name) is surrounded:  # otherwise someone else has wrapped it since
            setattr(owner, name, as_stored)

    setattr(owner, name, surrounded)
    _undo.append(restore)


def _watch_phases(models: list[Any]) -> None:
    from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

    for model in models:
        if not isinstance(model, torch.jit.ScriptModule):  # those take no hooks
            _undo.append(model.register_forward_pre_hook(_forward_began, prepend=True).remove)
    _undo.append(register_optimizer_step_pre_hook(_optimizer_began).remove)
    _undo.append(register_optimizer_step_post_hook(_optimizer_ended).remove)
    _surround(torch.autograd, "backward", lambda r, _: r.backward_began(), lambda r, *_: r.backward_ended())
    # A scaler that skips the optimizer still ends the step.
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    _surround(scaler, "update", lambda *_: None, lambda r, *_: r.optimized())


def _watch_collectives(on_gpu: bool) -> bool:
    """Puts a kernel that only looks in front of each operator; the collective itself is untouched."""
    if (
        not dist.is_available()
        or "with_keyset" not in inspect.signature(torch.library.Library.impl).parameters
    ):
        return False
    for name, (kind, payload) in OPERATORS.items():
        if hasattr(torch.ops.c10d, name):
            _intercept("c10d", name, functools.partial(_collective_kernel, kind, payload))
    if hasattr(torch.ops._c10d_functional, "wait_tensor"):
        _intercept("_c10d_functional", "wait_tensor", _wait_kernel)
    _surround(dist.Work, "wait", lambda r, _: r.waiting(), _Recorder.waited)
    # DDP waits for its buffers in C++, before each forward pass.
    _surround(dist, "_broadcast_coalesced", lambda r, _: r.waiting(), lambda r, at, _: at and r.stalled(at))
    if on_gpu:  # FSDP communicates on side streams, and makes the main one wait for them
        _surround(torch.cuda.Stream, "wait_event", _Recorder.waiting, lambda r, at, _: at and r.stalled(at))
    return True


def _intercept(namespace: str, name: str, make_kernel: Callable[[Any, Any], Any]) -> None:
    key = torch._C.DispatchKey.BackendSelect  # every call passes it, even in inference mode
    operator = getattr(getattr(torch.ops, namespace), name).default
    kernel = _never_compiled(make_kernel(operator, torch._C._dispatch_keyset_full_after(key)))
    library = torch.library.Library(namespace, "IMPL")
    _undo.append(library._destroy)
    library.impl(name, kernel, key.name, with_keyset=True)


def _collective_kernel(kind: str, payload: int, operator: Any, later_keys: Any) -> Callable[..., Any]:
    names = [argument.name for argument in operator._schema.arguments]
    group = names.index("process_group")
    peer = next((names.index(name) for name in ("dst", "src") if name in names), None)

    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        other = None if peer is None else arguments[peer]
        collective = _safely(_Recorder.launching, kind, arguments[group], arguments[payload], other)
        result = operator.redispatch(keys & later_keys, *arguments, **options)
        if collective:
            _safely(_Recorder.launched, collective, kind, result)
        return result

    return kernel


def _wait_kernel(operator: Any, later_keys: Any) -> Callable[..., Any]:
    def kernel(keys: Any, tensor: Any) -> Any:
        start = _safely(_Recorder.waiting)
        result = operator.redispatch(keys & later_keys, tensor)
        _safely(_Recorder.waited, start, None)
        return result

    return kernel
