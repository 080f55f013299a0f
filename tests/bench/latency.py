"""From the close of a file until it is whole under its name in the copy; and what idle nodes cost."""

import ctypes
import os
import select
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mirrors import Mirror, Tool, sarracenia, towpath
from results import Result, under, within
from rig import KIB, Rig, wait_for_quiet

IN_MOVED_TO = 0x80
IDLE_PAIRS, IDLE_SECONDS = 20, 60


@contextmanager
def arrivals(folder: Path) -> Iterator[int]:
    """An inotify descriptor. Polling would take a core from what is measured."""
    libc = ctypes.CDLL(None, use_errno=True)
    events = libc.inotify_init()
    if libc.inotify_add_watch(events, bytes(folder), IN_MOVED_TO) < 0:
        raise OSError(ctypes.get_errno(), f"cannot watch {folder}")
    yield events
    os.close(events)


def delay_ms(mirror: Mirror, name: str) -> float:
    with arrivals(mirror.copy) as events:
        with (mirror.source / name).open("wb", buffering=0) as file:
            file.write(os.urandom(64 * KIB))
            start = time.monotonic()
        while not (mirror.copy / name).exists():
            if not select.select([events], [], [], 60)[0]:
                raise TimeoutError(name)
            os.read(events, 4096)
        return (time.monotonic() - start) * 1000


def when_busy(rig: Rig, tool: Tool) -> list[float]:
    with tool(rig) as mirror:
        wait_for_quiet()
        delay_ms(mirror, "wake")
        delays = []
        for number in range(200):
            delays.append(delay_ms(mirror, f"{number}.bin"))
            time.sleep(max(0, 50 - delays[-1]) / 1000)
        mirror.check()
        return delays


def compare(when: str, ours: list[float], theirs: list[float]) -> Iterator[Result]:
    for rank in (50, 99):
        first, second = (
            statistics.quantiles(ms, n=100, method="inclusive")[rank - 1] for ms in (ours, theirs)
        )
        yield within(
            f"64 KiB, close to visible, {when}: p{rank}", first, "Sarracenia, busy", second, 0.5, "ms"
        )


def latency(rig: Rig) -> Iterator[Result]:
    ours, theirs = [], []
    for _ in range(rig.runs):
        ours += when_busy(rig, towpath)
        theirs += when_busy(rig, sarracenia)
    yield from compare("busy", ours, theirs)

    with ExitStack() as stack:
        pairs = [stack.enter_context(towpath(rig)) for _ in range(IDLE_PAIRS)]
        idle = [node for pair in pairs for node in (pair.producer, pair.subscriber)]
        os.sync()
        before = [node.cpu_seconds() for node in idle]
        time.sleep(IDLE_SECONDS)
        used = max(node.cpu_seconds() - earlier for node, earlier in zip(idle, before))
        resident, ours = max(node.mib("VmRSS") for node in idle), []
        for pair in pairs:
            ours.append(delay_ms(pair, "late.bin"))
            pair.check()
            time.sleep(1)
    yield from compare(f"after {IDLE_SECONDS} s idle", ours, theirs)
    yield under("an idle node: memory", resident, 30, "MiB")
    yield under("an idle node: CPU", used / IDLE_SECONDS * 100, 0.5, "%")
