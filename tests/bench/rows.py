"""Rows from PostgreSQL to PostgreSQL, beside its own logical replication."""

import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import RUNS, Node, Rig, spread, wait

STREAMED = 200_000
LOADED = 5_000_000
LEAST_SHARE = 0.3
MOST_MIB = 150

TABLE = """CREATE TABLE t (id bigint PRIMARY KEY, station varchar(12), at timestamptz, mm numeric(8,2),
    level float8, quality int, checked bool, note text);"""
CHECKSUM = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM t;"


def insert(first: int, last: int) -> str:
    return f"""INSERT INTO t SELECT n, 'station-' || n % 500, timestamptz '2026-01-01 00:00+00' + n * interval '1 s',
        n % 9000 / 10.0, n / 7.0, n % 5, n % 2 = 0, md5(n::text) || md5((-n)::text)
        FROM generate_series({first}, {last}) AS n;"""


class Database:
    """A new database, and one psql that stays connected to it."""

    def __init__(self, url: str, psql: subprocess.Popen[str]) -> None:
        self.url, self.psql = url, psql

    def run(self, sql: str) -> str:
        assert self.psql.stdin and self.psql.stdout
        print(f"{sql}\n\\echo .", file=self.psql.stdin, flush=True)
        lines: list[str] = []
        for line in self.psql.stdout:
            if line == ".\n":
                return "".join(lines)
            lines.append(line)
        raise RuntimeError(f"psql failed at: {sql:.200}")

    def wait_for_row(self, number: int, pause: float) -> None:
        wait("a row", lambda: bool(self.run(f"SELECT 1 FROM t WHERE id = {number};")), pause)


@contextmanager
def connected(url: str) -> Iterator[Database]:
    command = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as psql:
        yield Database(url, psql)


@contextmanager
def databases(rig: Rig) -> Iterator[tuple[Database, Database]]:
    """A source and a target, each with the empty table."""
    names = [f"{role}_{uuid.uuid4().hex[:8]}" for role in ("source", "target")]
    with connected(f"{rig.postgres}/postgres") as server:
        server.run("".join(f"CREATE DATABASE {name};" for name in names) + "CHECKPOINT;")
        with (
            connected(f"{rig.postgres}/{names[0]}") as source,
            connected(f"{rig.postgres}/{names[1]}") as target,
        ):
            for database in (source, target):
                database.run(f"SET client_min_messages = warning; {TABLE}")
            yield source, target
            if source.run(CHECKSUM) != target.run(CHECKSUM):
                raise AssertionError("the target differs from the source")
        server.run("".join(f"DROP DATABASE {name} WITH (FORCE);" for name in names))


@contextmanager
def by_towpath(rig: Rig, home: Path, source: Database, target: Database) -> Iterator[tuple[Node, Node]]:
    with rig.nodes(home, f"database = '{source.url}'\ntables = ['t']", f"database = '{target.url}'") as nodes:
        wait("the first load", lambda: "in_sync" in str(nodes[1].status()), 0.2)
        yield nodes


@contextmanager
def natively(source: Database, target: Database) -> Iterator[None]:
    source.run(
        "CREATE PUBLICATION p FOR TABLE t; SELECT pg_create_logical_replication_slot('s', 'pgoutput');"
    )
    target.run(
        f"CREATE SUBSCRIPTION s CONNECTION '{source.url}' PUBLICATION p WITH (create_slot = false, copy_data = false);"
    )
    yield
    target.run("DROP SUBSCRIPTION s;")


def time_stream(source: Database, target: Database) -> float:
    """Seconds from the first insert until the last row is visible."""
    source.run(insert(0, 0))
    target.wait_for_row(0, 0.05)
    start = time.monotonic()
    for first in range(1, STREAMED, 1000):
        source.run(insert(first, first + 999))
    target.wait_for_row(STREAMED, 0.01)
    return time.monotonic() - start


def stream(rig: Rig) -> bool:
    ours, theirs = [], []
    for run in range(RUNS):
        with databases(rig) as pair, by_towpath(rig, rig.work / f"stream/{run}", *pair):
            ours.append(time_stream(*pair))
        with databases(rig) as pair, natively(*pair):
            theirs.append(time_stream(*pair))
    share = statistics.median(theirs) / statistics.median(ours)
    print(f"{STREAMED:,} rows in transactions of 1,000, median of {RUNS} (target: {LEAST_SHARE} of its rate)")
    for name, seconds in (("towpath", ours), ("logical replication", theirs)):
        print(f"  {name:20} {spread(seconds)}, {STREAMED / statistics.median(seconds):,.0f} rows/s")
    print(f"  Towpath has {share:.2f} of its rate")
    return share >= LEAST_SHARE


def one_row(rig: Rig) -> bool:
    delays = []
    with databases(rig) as (source, target), by_towpath(rig, rig.work / "row", source, target):
        for number in range(200):
            time.sleep(0.05)
            source.run(insert(number, number))
            start = time.monotonic()
            target.wait_for_row(number, 0.0005)
            delays.append((time.monotonic() - start) * 1000)
    print("One row, from its commit until it is visible, 200 times")
    print(f"  p50 {statistics.median(delays):.1f} ms, p99 {statistics.quantiles(delays, n=100)[98]:.1f} ms")
    return True


def first_load(rig: Rig) -> bool:
    with databases(rig) as (source, target):
        source.run(insert(1, LOADED) + "VACUUM ANALYZE t; CHECKPOINT;")
        start = time.monotonic()
        with by_towpath(rig, rig.work / "load", source, target) as nodes:
            loaded, peaks = time.monotonic(), [node.peak_mib() for node in nodes]
            subprocess.run([rig.program, "verify"], cwd=nodes[1].home, check=True, capture_output=True)
            verified, later_peaks = time.monotonic(), [node.peak_mib() for node in nodes]
    print(f"A first load of {LOADED:,} rows (target: each node under {MOST_MIB} MiB)")
    print(f"  {loaded - start:.1f} s, producer {peaks[0]:.0f} MiB, subscriber {peaks[1]:.0f} MiB")
    print(
        f"  verify: {verified - loaded:.1f} s, producer {later_peaks[0]:.0f} MiB, subscriber {later_peaks[1]:.0f} MiB"
    )
    return max(later_peaks) < MOST_MIB
