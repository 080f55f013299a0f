"""Files, many and large, from one node to another."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from mirrors import Mirror, Tool, Towpath, lsyncd, rsync, sarracenia, sealed, towpath
from results import Result, faster, figure, medians, under, within
from rig import KIB, MIB, Rig, timed, write_tree

RSYNC = "`rsync -a --fsync`"
SMALL, LARGE = "10,000 files of 4 KiB", "one file of 1 GiB"
MOST_MIB = 64


def move_in(mirror: Mirror, count: int, size: int) -> float:
    """Seconds from the move of a tree into the source until the copy has it."""
    names = [f"tree/{name}" for name in write_tree(mirror.home / "tree", count, size)]

    def move() -> None:
        os.rename(mirror.home / "tree", mirror.source / "tree")
        mirror.follow(names)

    seconds = timed(move, mirror.wake)
    mirror.check()
    return seconds


class Race:
    """One tree for one tool after another."""

    def __init__(self, rig: Rig, count: int, size: int) -> None:
        self.rig, self.count, self.size, self.peak_mib = rig, count, size, 0.0

    def once(self, tool: Tool) -> float:
        with tool(self.rig) as mirror:
            seconds = move_in(mirror, self.count, self.size)
            if isinstance(mirror, Towpath):
                self.peak_mib = max(self.peak_mib, mirror.peak_mib())
        # ext4 is slow to make files for a while after many are deleted, so small ones stay until the end.
        if self.size > MIB:
            shutil.rmtree(mirror.home)
        return seconds

    def medians(self, *tools: Tool) -> list[float]:
        return medians(self.rig, *(partial(self.once, tool) for tool in tools))


def small(rig: Rig) -> Iterator[Result]:
    race = Race(rig, 10_000, 4 * KIB)
    ours, closed, *theirs = race.medians(towpath, sealed, partial(sarracenia, instances=4), rsync, lsyncd)
    for peer, seconds, least in zip(("Sarracenia", RSYNC, "lsyncd, without fsync"), theirs, (15, 3, 1)):
        yield faster(SMALL, ours, peer, seconds, least)
    yield within(f"{SMALL}, signed and sealed", closed, "open", ours, 1.25)
    yield under(f"{SMALL}: memory", race.peak_mib, MOST_MIB, "MiB")


def large(rig: Rig) -> Iterator[Result]:
    race = Race(rig, 1, 1024 * MIB)
    ours, closed, packets, theirs = race.medians(
        towpath, sealed, partial(towpath, share="via = 'broker'"), rsync
    )
    yield faster(LARGE, ours, RSYNC, theirs, 1.3)
    yield within(f"{LARGE}, signed and sealed", closed, "open", ours, 1.25)
    yield Result(f"{LARGE}, as packets over the broker", figure(packets, "s"))
    yield under(f"{LARGE}: memory", race.peak_mib, MOST_MIB, "MiB")


class Edits:
    """One file of 256 MiB, in which a MiB is overwritten or inserted at a new place each time."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self.content, self.place = mirror, os.urandom(256 * MIB), 0
        self.moved_mib: list[float] = []
        self.edit(MIB)

    def edit(self, overwritten: int) -> float:
        self.place = (self.place + 37_000_001) % (254 * MIB)
        rest = self.content[self.place + overwritten :]
        self.content = (self.content[: self.place] + os.urandom(MIB) + rest)[: 256 * MIB]
        (draft := self.mirror.home / "next").write_bytes(self.content)

        def replace() -> None:
            os.rename(draft, self.mirror.source / "large")
            self.mirror.follow(["large"])

        seconds = timed(replace)
        self.mirror.check()
        self.moved_mib.append(self.mirror.moved / MIB)
        return seconds


def difference(rig: Rig) -> Iterator[Result]:
    with towpath(rig) as pair, rsync(rig) as peer:
        both = Edits(pair), Edits(peer)
        for how, overwritten in (("changed", MIB), ("inserted", 0)):
            ours, theirs = medians(rig, *(partial(edits.edit, overwritten) for edits in both))
            sent, sent_by_rsync = (max(edits.moved_mib[-rig.runs :]) for edits in both)
            yield faster(f"1 MiB {how} in 256 MiB", ours, RSYNC, theirs, 1)
            yield within(f"1 MiB {how} in 256 MiB: bytes", sent, RSYNC, sent_by_rsync, 1.5, "MiB")
        yield under("1 MiB in 256 MiB: memory", pair.peak_mib(), MOST_MIB, "MiB")
