"""Processes and folders for the benchmarks."""

import filecmp
import json
import os
import socket
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
RUNS = 5


def wait(what: str, holds: Callable[[], bool], pause: float = 0.005) -> None:
    deadline = time.monotonic() + 900
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(pause)


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def write_noise(path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for offset in range(0, size, 16 * MIB):
            file.write(os.urandom(min(16 * MIB, size - offset)))


def files_in(folder: Path) -> list[Path]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if not path.parts[0].startswith(".towpath"))


def check_equal(source: Path, copy: Path) -> None:
    names = files_in(source)
    filecmp.clear_cache()
    if names != files_in(copy) or not all(filecmp.cmp(source / n, copy / n, shallow=False) for n in names):
        raise AssertionError(f"{copy} differs from {source}")


def attempt(command: list[str], folder: Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, cwd=folder, capture_output=True, check=False)


@contextmanager
def running(command: list[str], folder: Path) -> Iterator[int]:
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process.pid
    finally:
        process.terminate()
        process.wait()


@dataclass
class Node:
    program: str
    home: Path
    pid: int

    def status(self) -> Any:
        return json.loads(attempt([self.program, "status", "--json"], self.home).stdout)

    def peak_mib(self) -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


@dataclass
class Rig:
    program: str
    broker: str
    postgres: str
    mysql: str
    work: Path

    @contextmanager
    def pair(self, home: Path, keys: str = "") -> Iterator[tuple[Node, Node]]:
        """A producer of `src/out` and a mirror of it in `dst/in`, with default settings, in sync."""
        (home / "src/out").mkdir(parents=True)
        with self.nodes(home, f"path = 'out'\n{keys}", "path = 'in'\nmode = 'mirror'") as (
            producer,
            subscriber,
        ):
            wait("the nodes", lambda: subscriber.status()["ok"], 0.1)
            yield producer, subscriber

    @contextmanager
    def nodes(self, home: Path, share: str, subscription: str) -> Iterator[tuple[Node, Node]]:
        """Starts a producer with these keys in its share, and a subscriber with those."""
        name, src, dst = uuid.uuid4().hex[:8], home / "src", home / "dst"
        for folder, section in (
            (src, f"[[share]]\nname = 'data'\n{share}"),
            (dst, f"[[subscribe]]\nfrom = 'src-{name}.data'\n{subscription}"),
        ):
            folder.mkdir(parents=True, exist_ok=True)
            config = f"node = '{folder.name}-{name}'\nbroker = '{self.broker}'\n{section}\n"
            (folder / "towpath.toml").write_text(config)
        if "database" in share:
            attempt([self.program, "capture", "install"], src).check_returncode()
        with running([self.program, "run"], src) as first, running([self.program, "run"], dst) as second:
            yield Node(self.program, src, first), Node(self.program, dst, second)

    @contextmanager
    def rsync_daemon(self, home: Path) -> Iterator[str]:
        """Yields the URL of a module that is `home/in`."""
        (home / "in").mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        owner = f"uid = {os.getuid()}\ngid = {os.getgid()}\n" if os.getuid() == 0 else ""
        module = f"use chroot = no\n{owner}[in]\npath = {home / 'in'}\nread only = no\n"
        (home / "rsyncd.conf").write_text(module)
        daemon = ["rsync", "--daemon", "--no-detach", "--config=rsyncd.conf", "--address=127.0.0.1"]
        with running([*daemon, f"--port={port}"], home):
            url = f"rsync://127.0.0.1:{port}/in/"
            wait("rsync", lambda: attempt(["rsync", url], home).returncode == 0, 0.1)
            yield url
