"""Letters from OUT to IN, with their receipts."""

import filecmp
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import MIB, RUNS, Node, Rig, running, spread, wait, write_noise

COUNT = 10_000


@contextmanager
def mailboxes(rig: Rig, home: Path) -> Iterator[tuple[Node, Node, Path]]:
    """A sender, a recipient, and the sender's folder for that recipient."""
    name, src, dst = uuid.uuid4().hex[:16], home / "src", home / "dst"
    for folder in (src, dst):
        folder.mkdir(parents=True)
        mailbox = f"[[mailbox]]\naddress = '{folder.name}-{name}'\npath = '.'\n"
        config = f"node = '{folder.name}-{name}'\nbroker = '{rig.broker}'\n{mailbox}"
        (folder / "towpath.toml").write_text(config)
    (out := src / f"OUT/dst-{name}").mkdir(parents=True)
    with running([rig.program, "run"], src) as first, running([rig.program, "run"], dst) as second:
        nodes = Node(rig.program, src, first), Node(rig.program, dst, second)
        wait("the nodes", lambda: all(node.status()["ok"] for node in nodes), 0.1)
        yield *nodes, out


def time_letters(rig: Rig, home: Path, names: list[str]) -> tuple[float, float, float]:
    """Seconds from the first rename out of `home/ready` until the last receipt, and each node's peak MiB."""
    os.sync()
    with mailboxes(rig, home) as (sender, recipient, out):
        start = time.monotonic()
        for name in names:
            os.rename(home / "ready" / name, out / name)
        wait("the last letter", (recipient.home / "IN" / names[-1]).exists)
        wait("all receipts", lambda: sender.status()["mailboxes"][0]["delivered"] == len(names), 0.02)
        seconds = time.monotonic() - start
        wait("BAK", lambda: not os.listdir(out))
        wait("BAK", lambda: len(list(sender.home.glob("BAK/*/*"))) == len(names))
        sent = list(sender.home.glob("BAK/*/*"))
        if not all(filecmp.cmp(file, recipient.home / "IN" / file.name, shallow=False) for file in sent):
            raise AssertionError("a letter differs from what was sent")
        return seconds, sender.peak_mib(), recipient.peak_mib()


def many(rig: Rig) -> bool:
    runs, names = [], [f"{number:05}.txt" for number in range(COUNT)]
    for run in range(RUNS):
        (ready := rig.work / f"letters/{run}/ready").mkdir(parents=True)
        for serial, name in enumerate(names):
            consignment = f"999-{serial:07}{serial % 7}PEKTNA/T2K40.5MC0.3/BOOKS"
            flight = f"1/FM{100 + serial % 50}/18JAN0930/PEK"
            (ready / name).write_text(f"FFM/8\r\n{flight}\r\nTNA\r\n{consignment}\r\nLAST\r\n")
        runs.append(time_letters(rig, ready.parent, names))
    seconds, sender, recipient = (list(column) for column in zip(*runs))
    print(f"10,000 flight manifests with their receipts, median of {RUNS}")
    print(f"  {spread(seconds)}, peak {max(sender):.0f} and {max(recipient):.0f} MiB")
    return True


def one_large(rig: Rig) -> bool:
    write_noise(rig.work / "letter/ready/large.bin", 2048 * MIB)
    seconds, sender, recipient = time_letters(rig, rig.work / "letter", ["large.bin"])
    print("One letter of 2 GiB (target: each node under 100 MiB)")
    print(f"  {seconds:.1f} s, sender {sender:.0f} MiB, recipient {recipient:.0f} MiB")
    return max(sender, recipient) < 100
