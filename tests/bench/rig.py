"""Processes, folders and clocks for the benchmarks."""

import filecmp
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20


@dataclass
class Rig:
    program: str
    broker: str
    postgres: str
    mysql: str
    work: Path
    runs: int

    def home(self) -> Path:
        """A new folder. Its name can be part of any other."""
        (home := self.work / "runs" / uuid.uuid4().hex[:12]).mkdir(parents=True)
        return home


def wait(what: str, holds: Callable[[], bool], pause: float = 0.005) -> None:
    deadline = time.monotonic() + 900
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(pause)


def wait_for_quiet() -> None:
    """Keeps what one run has left to the disk, the broker or the monitor out of the next one's time."""

    def busy_seconds() -> float:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    def is_quiet() -> bool:
        before = busy_seconds()
        time.sleep(0.5)
        return busy_seconds() - before < 0.1

    os.sync()
    wait("an idle machine", is_quiet)
    os.sync()


def timed(work: Callable[[], object], wake: Callable[[], object] = lambda: None) -> float:
    wait_for_quiet()
    wake()
    start = time.monotonic()
    work()
    return time.monotonic() - start


def write_noise(path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for offset in range(0, size, 16 * MIB):
            file.write(os.urandom(min(16 * MIB, size - offset)))


def write_tree(root: Path, count: int, size: int) -> list[str]:
    """Random files, a hundred to a folder, that were last written a minute ago."""
    names, written = [f"{number // 100:05}/{number:07}.bin" for number in range(count)], time.time() - 60
    for name in names:
        write_noise(root / name, size)
        os.utime(root / name, (written, written))
    return names


def wait_for_files(folder: Path, names: list[str]) -> None:
    """It looks for the last first, so it costs little until the end."""
    for name in reversed(names):
        path = f"{folder}/{name}"
        if not os.access(path, os.F_OK):
            wait(path, Path(path).exists)


def check_equal(source: Path, copy: Path) -> None:
    def files_in(folder: Path) -> list[Path]:
        paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return sorted(path for path in paths if not path.parts[0].startswith(".towpath"))

    names = files_in(source)
    filecmp.clear_cache()
    if names != files_in(copy) or not all(filecmp.cmp(source / n, copy / n, shallow=False) for n in names):
        raise AssertionError(f"{copy} differs from {source}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def attempt(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def output(command: list[str], folder: Path) -> str:
    if (ended := attempt(command, folder)).returncode:
        raise RuntimeError(f"{command[0]} failed in {folder}: {ended.stdout}{ended.stderr}")
    return ended.stdout


@contextmanager
def running(command: list[str], folder: Path, more: Mapping[str, str] | None = None) -> Iterator[int]:
    """`more` adds to its environment. What it prints goes to `log` in its folder."""
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(more or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        yield process.pid
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
