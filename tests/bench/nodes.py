"""Towpath's nodes, with default settings but for what a workload needs."""

import json
import os
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import Rig, attempt, output, running, wait


@dataclass
class Node:
    rig: Rig
    home: Path
    pid: int = 0

    @property
    def name(self) -> str:
        return f"{self.home.name}-{self.home.parent.name}"

    def configure(self, config: str, broker: str = "") -> "Node":
        self.home.mkdir(parents=True, exist_ok=True)
        heading = f"node = '{self.name}'\nbroker = '{broker or self.rig.broker}'"
        (self.home / "towpath.toml").write_text(f"{heading}\n{config}\n")
        return self

    def command(self, *words: str) -> str:
        return output([self.rig.program, *words], self.home)

    def join(self) -> None:
        self.command("join", monitor(self.rig).command("admin", "invite", self.name).strip())

    @contextmanager
    def run(self) -> Iterator["Node"]:
        with running([self.rig.program, "run"], self.home) as self.pid:
            yield self

    def status(self) -> Any:
        return json.loads(attempt([self.rig.program, "status", "--json"], self.home).stdout)

    def wait_until_ok(self) -> None:
        wait(self.name, lambda: self.status()["ok"], 0.1)

    def counted(self, field: str) -> int:
        return int(self.status()["subscriptions"][0][field])

    def api(self) -> Callable[[str], Any]:
        """Reads a path of the JSON API of a monitor that has been started."""
        wait("the monitor", lambda: "node" in self.status(), 0.1)
        address = (self.home / "log").read_text().split("serving the console on ")[-1].split()[0]
        token = self.command("admin", "token", f"bench-{uuid.uuid4().hex[:8]}").strip()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {token}")]

        def get(path: str) -> Any:
            with opener.open(f"http://{address}/api/v1/{path}") as response:
                return json.load(response)

        return get

    def mib(self, field: str = "VmHWM") -> float:
        """Its peak resident size, by default."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def monitor(rig: Rig) -> Node:
    """The one that all nodes report to, throughout."""
    return Node(rig, rig.work / "all/monitor")


def producer(rig: Rig, home: Path, share: str, node: str = "") -> Node:
    return Node(rig, home / "src").configure(f"{node}\n[[share]]\nname = 'data'\n{share}")


def subscriber(source: Node, subscription: str, name: str = "dst", broker: str = "") -> Node:
    config = f"[[subscribe]]\nfrom = '{source.name}.data'\n{subscription}"
    return Node(source.rig, source.home.parent / name).configure(config, broker)
