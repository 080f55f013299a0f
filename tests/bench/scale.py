"""How time and memory grow with subscribers, files, rows and backlog."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import nodes
import rows
from files import MOST_MIB, Race
from mirrors import towpath
from results import Result, figure, medians, under, within
from rig import KIB, Rig, check_equal, output, timed, wait, wait_for_files, write_tree

MIRROR = "path = 'in'\nmode = 'mirror'"


def wait_for_copies(subscribers: list[nodes.Node], names: list[str]) -> None:
    for node in subscribers:
        wait_for_files(node.home / "in/tree", names)
    for node in subscribers:
        wait("all files", partial(lambda node: node.counted("saved") == len(names), node), 0.02)


def ms_for_each_delivery(rig: Rig, count: int) -> float:
    home = rig.home()
    (home / "src/out").mkdir(parents=True)
    source, names = nodes.producer(rig, home, "path = 'out'"), write_tree(home / "tree", 1000, 4 * KIB)
    with source.run(), ExitStack() as stack:
        subscribers = [
            stack.enter_context(nodes.subscriber(source, MIRROR, f"dst{n}").run()) for n in range(count)
        ]
        for node in subscribers:
            node.wait_until_ok()

        def deliver() -> None:
            os.rename(home / "tree", home / "src/out/tree")
            wait_for_copies(subscribers, names)

        seconds = timed(deliver)
    for node in subscribers:
        check_equal(home / "src/out", node.home / "in")
    return seconds * 1000 / count / len(names)


def fan_out(rig: Rig) -> Iterator[Result]:
    many, few = medians(rig, *(partial(ms_for_each_delivery, rig, count) for count in (50, 5)))
    yield within("1,000 files to 50 subscribers: each delivery", many, "to 5", few, 1, "ms")


def time_backlog(rig: Rig, peaks: list[float], count: int) -> float:
    """Seconds from the start of a subscriber until it has the files that came while it was stopped."""
    home = rig.home()
    (home / "src/out").mkdir(parents=True)
    source, names = nodes.producer(rig, home, "path = 'out'"), write_tree(home / "tree", count, 4 * KIB)
    with source.run(), ExitStack() as stack:
        with nodes.subscriber(source, MIRROR).run() as node:
            node.wait_until_ok()
        os.rename(home / "tree", home / "src/out/tree")
        wait("the notices", lambda: has_announced(source, count), 0.2)
        seconds = timed(lambda: wait_for_copies([stack.enter_context(node.run())], names))
        peaks += [source.mib(), node.mib()]
    check_equal(home / "src/out", node.home / "in")
    return seconds


def has_announced(source: nodes.Node, count: int) -> bool:
    shares = source.status().get("shares")
    return bool(shares and (shares[0]["files"], shares[0]["backlog"]) == (count, 0))


def growth(rig: Rig) -> Iterator[Result]:
    races = {count: Race(rig, count, 4 * KIB) for count in (10_000, 100_000)}
    peaks: list[float] = []
    for what, count, measure in (
        ("files", 10_000, lambda count: races[count].once(towpath)),
        ("rows", 100_000, lambda count: rows.time_stream(rig, rows.by_towpath, count)),
        ("files of backlog", 10_000, partial(time_backlog, rig, peaks)),
    ):
        many, few = medians(rig, partial(measure, 10 * count), partial(measure, count))
        yield within(f"{10 * count:,} {what}", many, f"{count:,}", few, 12)
    yield under("100,000 files: memory", races[100_000].peak_mib, MOST_MIB, "MiB")
    yield under("100,000 files of backlog: memory", max(peaks), MOST_MIB, "MiB")


def million(rig: Rig) -> Iterator[Result]:
    home, count, peaks = rig.home(), 1_000_000, []
    write_tree(home / "src/out", count, 0)
    source = nodes.producer(rig, home, "path = 'out'")

    def start() -> float:
        def scan() -> None:
            stack.enter_context(source.run())
            wait("the scan", lambda: "is scanned" in (source.home / "log").read_text(), 0.02)

        (source.home / "log").write_text("")
        with ExitStack() as stack:
            seconds = timed(scan)
            wait("the notices", lambda: has_announced(source, count), 1)
            peaks.append(source.mib())
        return seconds

    first = start()
    find = partial(output, ["find", "out", "-size", "+1G"], source.home)
    ours, theirs = medians(rig, start, partial(timed, find))
    yield Result("1 million files: first start", figure(first, "s"))
    yield within("1 million unchanged files: restart", ours, "`find`", theirs, 3)
    yield under("1 million files: memory", max(peaks), 150, "MiB")
