"""Measures Towpath's release build beside its peers. Every copy is checked against its source.

It exits with 1 if a target is missed. docs/performance.md describes the method.
"""

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import ledger
import letters
import rows
from rig import MIB, RUNS, Rig, check_equal, spread, wait, write_noise

SMALL_FILES = 10_000
MOST_MIB = 100


def prepare(folder: Path, count: int, size: int) -> Path:
    for number in range(count):
        write_noise(folder / f"{number:05}.bin", size)
    os.sync()
    return folder


def time_towpath(rig: Rig, home: Path, count: int, size: int, keys: str = "") -> tuple[float, float, float]:
    """Seconds from the first rename into the share until all is saved, and each node's peak MiB."""
    ready = prepare(home / "ready", count, size)
    with rig.pair(home, keys) as (producer, subscriber):
        share, mirror, names = producer.home / "out", subscriber.home / "in", sorted(os.listdir(ready))
        start = time.monotonic()
        for name in names:
            os.rename(ready / name, share / name)
        wait("the last file", (mirror / names[-1]).exists)
        # A file counts as saved only when it and its folder are flushed.
        wait("all files", lambda: subscriber.status()["subscriptions"][0]["saved"] == count)
        seconds = time.monotonic() - start
        check_equal(share, mirror)
        return seconds, producer.peak_mib(), subscriber.peak_mib()


def time_rsync(rig: Rig, home: Path, count: int, size: int) -> float:
    ready = prepare(home / "ready", count, size)
    with rig.rsync_daemon(home) as url:
        start = time.monotonic()
        subprocess.run(["rsync", "-a", "--fsync", f"{ready}/", url], check=True)
        seconds = time.monotonic() - start
    check_equal(ready, home / "in")
    return seconds


def small_files(rig: Rig) -> bool:
    ours, theirs = [], []
    for run in range(RUNS):
        ours.append(time_towpath(rig, rig.work / f"small/towpath-{run}", SMALL_FILES, 4096))
        theirs.append(time_rsync(rig, rig.work / f"small/rsync-{run}", SMALL_FILES, 4096))
    seconds, producer, subscriber = (list(column) for column in zip(*ours))
    ratio: float = statistics.median(theirs) / statistics.median(seconds)
    print(f"10,000 files of 4 KiB, median of {RUNS} (target: no slower than rsync)")
    print(f"  towpath           {spread(seconds)}, peak {max(producer):.0f} and {max(subscriber):.0f} MiB")
    print(f"  rsync -a --fsync  {spread(theirs)}; Towpath is {ratio:.1f} times as fast")
    return ratio >= 1


def large_file(rig: Rig) -> bool:
    seconds, producer, subscriber = time_towpath(rig, rig.work / "large", 1, 4096 * MIB)
    print(f"One file of 4 GiB (target: each node under {MOST_MIB} MiB)")
    print(f"  {seconds:.1f} s, producer {producer:.0f} MiB, subscriber {subscriber:.0f} MiB")
    return max(producer, subscriber) < MOST_MIB


def packets(rig: Rig) -> bool:
    seconds, producer, subscriber = time_towpath(rig, rig.work / "packets", 1, 1024 * MIB, "via = 'broker'")
    print(f"One file of 1 GiB as packets over the broker (target: each node under {MOST_MIB} MiB)")
    print(f"  {seconds:.1f} s, producer {producer:.0f} MiB, subscriber {subscriber:.0f} MiB")
    return max(producer, subscriber) < MOST_MIB


def difference(rig: Rig) -> bool:
    home, content, seconds, moved = rig.work / "difference", os.urandom(256 * MIB), [], []
    with rig.pair(home) as (producer, subscriber):

        def counted(field: str) -> int:
            return int(subscriber.status()["subscriptions"][0][field])

        for run in range(RUNS + 1):
            (home / "next").write_bytes(content)
            os.sync()
            before, start = counted("received_bytes"), time.monotonic()
            os.rename(home / "next", producer.home / "out/large")
            wait("the file", functools.partial(lambda saved: counted("saved") > saved, run), 0.02)
            seconds.append(time.monotonic() - start)
            moved.append((counted("received_bytes") - before) / MIB)
            check_equal(producer.home / "out", subscriber.home / "in")
            place = (run + 1) * 37_000_001
            content = content[:place] + os.urandom(MIB) + content[place:-MIB]
    print(f"1 MiB inserted into 256 MiB, median of {RUNS} (target: under 3 MiB moved)")
    print(f"  {spread(seconds[1:])}, {statistics.median(moved[1:]):.2f} MiB")
    return max(moved[1:]) < 3


WORKLOADS: dict[str, Callable[[Rig], bool]] = {
    "small": small_files,
    "large": large_file,
    "packets": packets,
    "difference": difference,
    "stream": rows.stream,
    "row": rows.one_row,
    "load": rows.first_load,
    "letters": letters.many,
    "letter": letters.one_large,
    "ledger": ledger.search,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--towpath", "--broker", "--postgres", "--mysql", "--work"):
        parser.add_argument(option, required=True)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    rig = Rig(options.towpath, options.broker, options.postgres, options.mysql, Path(options.work))
    missed = False
    for name in options.workloads or WORKLOADS:
        if not WORKLOADS[name](rig):
            print("  MISSED")
            missed = True
        shutil.rmtree(rig.work / name)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
