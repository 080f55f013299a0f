"""The tools that keep a copy of a folder, each set up at its best. All have copied a first file."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import nodes
from rig import Rig, attempt, check_equal, free_port, output, running, wait, wait_for_files, write_noise


@dataclass
class Mirror:
    home: Path

    def __post_init__(self) -> None:
        self.source, self.copy = self.home / "src/out", self.home / "dst/in"
        self.source.mkdir(parents=True)
        self.copy.mkdir(parents=True)
        # The bytes that the last `follow` moved, where the tool tells.
        self.moved = 0

    def follow(self, names: list[str]) -> None:
        """Returns when the copy has these files, which have just changed."""
        wait_for_files(self.copy, names)

    def warm_up(self) -> None:
        write_noise(self.source / "first", 100_000)
        self.follow(["first"])

    def wake(self) -> None:
        """Sarracenia's instances look for work ever more rarely while there is none."""
        names = [f"wake-{number}" for number in range(8)]
        for name in names:
            write_noise(self.source / name, 1)
        self.follow(names)

    def check(self) -> None:
        check_equal(self.source, self.copy)


Tool = Callable[[Rig], AbstractContextManager[Mirror]]


class Towpath(Mirror):
    producer: nodes.Node
    subscriber: nodes.Node
    saved = received = 0

    def follow(self, names: list[str]) -> None:
        def is_saved() -> bool:
            status = self.subscriber.status()["subscriptions"][0]
            self.moved = status["received_bytes"] - self.received
            return bool(status["saved"] >= self.saved)

        super().follow(names)
        self.saved += len(names)
        # A file counts as saved only when it and its folder are flushed.
        wait("all files", is_saved, 0.02)
        self.received += self.moved

    def peak_mib(self) -> float:
        return max(self.producer.mib(), self.subscriber.mib())


@contextmanager
def towpath(rig: Rig, share: str = "", node: str = "", broker: str = "") -> Iterator[Towpath]:
    """`share` and `node` are more keys for the producer, and `broker` is the subscriber's."""
    mirror = Towpath(rig.home())
    mirror.producer = nodes.producer(rig, mirror.home, f"path = 'out'\n{share}", node)
    mirror.subscriber = nodes.subscriber(mirror.producer, "path = 'in'\nmode = 'mirror'", broker=broker)
    if is_approved := "approved" in share:
        mirror.producer.join()
        mirror.subscriber.join()
    with mirror.producer.run(), mirror.subscriber.run():
        if is_approved:
            approve = [
                rig.program,
                "admin",
                "approve",
                f"{mirror.producer.name}.data",
                mirror.subscriber.name,
            ]
            wait("the approval", lambda: attempt(approve, nodes.monitor(rig).home).returncode == 0, 0.1)
        mirror.subscriber.wait_until_ok()
        mirror.warm_up()
        yield mirror


def sealed(rig: Rig) -> AbstractContextManager[Towpath]:
    return towpath(rig, "access = 'approved'", "tls = true")


@contextmanager
def rsync_daemon(mirror: Mirror) -> Iterator[str]:
    """Yields the URL of the copy."""
    owner = f"uid = {os.getuid()}\ngid = {os.getgid()}\n" if os.getuid() == 0 else ""
    (mirror.home / "rsyncd.conf").write_text(
        f"use chroot = no\n{owner}[in]\npath = {mirror.copy}\nread only = no\n"
    )
    daemon, port = (
        ["rsync", "--daemon", "--no-detach", "--config=rsyncd.conf", "--address=127.0.0.1"],
        free_port(),
    )
    with running([*daemon, f"--port={port}"], mirror.home):
        url = f"rsync://127.0.0.1:{port}/in/"
        wait("rsync", lambda: attempt(["rsync", url], mirror.home).returncode == 0, 0.1)
        yield url


class Rsync(Mirror):
    url: str

    def follow(self, names: list[str]) -> None:
        stats = output(
            ["rsync", "-a", "--fsync", "--stats", "--no-h", f"{self.source}/", self.url], self.home
        )
        self.moved = sum(map(int, re.findall(r"Total bytes \w+: (\d+)", stats)))


@contextmanager
def rsync(rig: Rig) -> Iterator[Mirror]:
    mirror = Rsync(rig.home())
    with rsync_daemon(mirror) as mirror.url:
        mirror.warm_up()
        yield mirror


@contextmanager
def lsyncd(rig: Rig) -> Iterator[Mirror]:
    mirror = Mirror(rig.home())
    with rsync_daemon(mirror) as url:
        sync = f"default.rsync, source = '{mirror.source}', target = '{url}', delay = 0, rsync = {{archive = true}}"
        (mirror.home / "lsyncd.lua").write_text(f"sync {{{sync}}}\n")
        with running(["lsyncd", "-nodaemon", "-log", "scarce", "lsyncd.lua"], mirror.home):
            mirror.warm_up()
            yield mirror


@contextmanager
def nginx(mirror: Mirror) -> Iterator[str]:
    """Yields the URL of the source."""
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (mirror.home / "nginx.conf").write_text(f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; sendfile on; {" ".join(f"{kind}_temp_path temp;" for kind in kinds)}
            server {{ listen 127.0.0.1:{port}; root {mirror.source}; }}
        }}""")
    with running(["nginx", "-p", str(mirror.home), "-c", "nginx.conf", "-e", "stderr"], mirror.home):
        yield f"http://127.0.0.1:{port}/"


@contextmanager
def sarracenia(rig: Rig, instances: int = 1) -> Iterator[Mirror]:
    """Several instances are quickest with many files, and one that takes each at once with few."""
    mirror, broker = Mirror(rig.home()), rig.broker.removesuffix("%2f")
    exchange, login = f"xs_guest_{mirror.home.name}", broker.replace(":guest@", "@")
    program = str(distribution("metpx-sr3").locate_file("sarracenia/instance.py"))
    environment = {"XDG_CONFIG_HOME": str(mirror.home), "XDG_CACHE_HOME": str(mirror.home / "cache")}

    def start(flow: str, number: int) -> AbstractContextManager[int]:
        return running(
            [sys.executable, program, "--no", str(number), "start", flow], mirror.home, environment
        )

    def has_warmed_up() -> bool:
        write_noise(mirror.source / "first", 0)
        return (mirror.copy / "first").exists()

    with nginx(mirror) as url, ExitStack() as stack:
        configs = {
            "credentials.conf": [broker],
            "watch/bench.conf": [
                *(f"post_broker {login}", f"post_exchange {exchange}", f"post_baseUrl {url}"),
                *(f"post_baseDir {mirror.source}", f"path {mirror.source}", "sleep 0.001", "batch 1000"),
            ],
            "subscribe/bench.conf": [
                *(
                    f"broker {login}",
                    f"exchange {exchange}",
                    f"queueName q_guest_{mirror.home.name}",
                    "subtopic #",
                ),
                *("sleep 0", "amqp_consumer True", "prefetch 100", "inflight .tmp", f"instances {instances}"),
                *(
                    f"batch {1 if instances == 1 else 100}",
                    "mirror True",
                    f"directory {mirror.copy}",
                    "accept .*",
                ),
            ],
        }
        for name, lines in configs.items():
            (path := mirror.home / "sr3" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(lines) + "\n")
        stack.enter_context(start("watch/bench", 1))
        for number in range(1, instances + 1):
            stack.enter_context(start("subscribe/bench", number))
        wait("Sarracenia", has_warmed_up, 0.5)
        yield mirror
