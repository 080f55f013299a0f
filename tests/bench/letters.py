"""Letters from OUT to IN, with their receipts."""

import filecmp
import os
from collections.abc import Iterator
from pathlib import Path

from files import RSYNC
from mirrors import rsync
from nodes import Node
from results import Result, faster, figure, medians, under
from rig import MIB, Rig, timed, wait, wait_for_files, write_noise

COUNT = 10_000


def write_manifests(folder: Path) -> list[str]:
    folder.mkdir(exist_ok=True)
    names = [f"{number:05}.txt" for number in range(COUNT)]
    for serial, name in enumerate(names):
        consignment = f"999-{serial:07}{serial % 7}PEKTNA/T2K40.5MC0.3/BOOKS"
        flight = f"1/FM{100 + serial % 50}/18JAN0930/PEK"
        (folder / name).write_text(f"FFM/8\r\n{flight}\r\nTNA\r\n{consignment}\r\nLAST\r\n")
    return names


def post(rig: Rig, home: Path, names: list[str]) -> tuple[float, float]:
    """Seconds from the first rename out of `home/ready` until the last receipt, and the higher peak MiB."""
    sender, recipient = Node(rig, home / "src"), Node(rig, home / "dst")
    for node in (sender, recipient):
        node.configure(f"[[mailbox]]\naddress = '{node.name:X<20}'\npath = '.'")
    (out := sender.home / f"OUT/{recipient.name:X<20}").mkdir(parents=True)

    def send() -> None:
        for name in names:
            os.rename(f"{home}/ready/{name}", f"{out}/{name}")
        wait_for_files(recipient.home / "IN", names[-1:])
        wait("all receipts", lambda: sender.status()["mailboxes"][0]["delivered"] == len(names), 0.05)

    with sender.run(), recipient.run():
        sender.wait_until_ok()
        recipient.wait_until_ok()
        seconds = timed(send)
        wait("BAK", lambda: len(list(sender.home.glob("BAK/*/*"))) == len(names))
        sent = sender.home.glob("BAK/*/*")
        if not all(filecmp.cmp(file, recipient.home / "IN" / file.name, shallow=False) for file in sent):
            raise AssertionError("a letter differs from what was sent")
        if {file.name for file in (recipient.home / "IN").iterdir() if file.is_file()} != set(names):
            raise AssertionError("IN holds more than what was sent")
        return seconds, max(sender.mib(), recipient.mib())


def many(rig: Rig) -> Iterator[Result]:
    def by_towpath() -> float:
        home = rig.home()
        return post(rig, home, write_manifests(home / "ready"))[0]

    def by_rsync() -> float:
        with rsync(rig) as mirror:
            names = write_manifests(mirror.source)
            seconds = timed(lambda: mirror.follow(names))
            mirror.check()
            return seconds

    ours, theirs = medians(rig, by_towpath, by_rsync)
    yield faster("10,000 letters, OUT to IN with receipts", ours, RSYNC, theirs, 1)


def one_large(rig: Rig) -> Iterator[Result]:
    write_noise((home := rig.home()) / "ready/large.bin", 2048 * MIB)
    seconds, peak = post(rig, home, ["large.bin"])
    yield Result("one letter of 2 GiB", figure(seconds, "s"))
    yield under("one letter of 2 GiB: memory", peak, 100, "MiB")
