"""How soon the ledger has every delivery, after a burst and after the monitor's absence."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from nodes import Node
from results import Result, figure
from rig import Rig, timed, wait, wait_for_files

ABSENCE_SECONDS = 240


class Network:
    """A producer of many shares, subscribers that each take them all, and a monitor of their own."""

    def __init__(self, rig: Rig, shares: int, subscribers: int) -> None:
        home = rig.home()
        self.shares = [f"s{number}" for number in range(shares)]
        self.monitor = Node(rig, home / "mon").configure("[monitor]\nlisten = '127.0.0.1:0'")
        self.source = Node(rig, home / "src").configure(
            "\n".join(f"[[share]]\nname = '{share}'\npath = 'out/{share}'" for share in self.shares)
        )
        for share in self.shares:
            (self.source.home / "out" / share).mkdir(parents=True)
        subscription = f"[[subscribe]]\nfrom = '{self.source.name}.*'\npath = 'in/{{share}}'"
        self.subscribers = [Node(rig, home / f"dst{n}").configure(subscription) for n in range(subscribers)]
        self.deliveries = 0

    def start(self, stack: ExitStack) -> None:
        for node in [self.source, *self.subscribers]:
            stack.enter_context(node.run())
        wait("all feeds", lambda: all(map(self.is_in_sync, self.subscribers)), 1)

    def is_in_sync(self, node: Node) -> bool:
        states = [feed["state"] for feed in node.status().get("subscriptions", [])]
        return states.count("in_sync") == len(self.shares)

    def deliver(self, name: str) -> None:
        """One file in each share."""
        paths = [f"{share}/{name}" for share in self.shares]
        for path in paths:
            (self.source.home / "out" / path).write_text(path)
        for node in self.subscribers:
            wait_for_files(node.home / "in", paths)
        self.deliveries += len(paths) * len(self.subscribers)

    def wait_for_ledger(self) -> None:
        get = self.monitor.api()

        def count(node: Node) -> int:
            return sum(
                total["files"] for total in get(f"totals?node={node.name}&limit=1000") if total["node"]
            )

        wait("the ledger", lambda: sum(map(count, self.subscribers)) >= self.deliveries, 0.1)
        if (counted := sum(map(count, self.subscribers))) != self.deliveries:
            raise AssertionError(f"the ledger has {counted} of {self.deliveries} deliveries")
        if lost := get("gaps")["lost"]:
            raise AssertionError(f"the ledger has gaps: {lost}")


def receipts(rig: Rig) -> Iterator[Result]:
    network = Network(rig, 500, 1)
    with network.monitor.run(), ExitStack() as stack:
        network.start(stack)

        def burst() -> None:
            for number in range(3):
                network.deliver(f"burst-{number}")
            network.wait_for_ledger()

        seconds = timed(burst)
    yield Result("500 shares get a file at once, three times: all in the ledger", figure(seconds, "s"))

    network = Network(rig, 600, 4)
    with ExitStack() as stack:
        with network.monitor.run():
            network.start(stack)
        back_at = time.monotonic() + ABSENCE_SECONDS
        for number in range(20):
            network.deliver(f"meanwhile-{number}")
        time.sleep(max(0, back_at - time.monotonic()))
        start = time.monotonic()
        with network.monitor.run():
            network.wait_for_ledger()
            seconds = time.monotonic() - start
    work = f"2,400 feeds, {network.deliveries:,} deliveries in the monitor's absence: all in the ledger"
    yield Result(work, figure(seconds, "s"))
