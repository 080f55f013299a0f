"""Rows into PostgreSQL, beside Bucardo, its own logical replication and pgloader."""

import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import nodes
from databases import Database, connected, fill_mariadb, insert, new_database
from results import Result, faster, figure, medians, under
from rig import Rig, output, timed, wait

STREAMED, COPIED = 200_000, 1_000_000

Replicator = Callable[[Rig, Database, Database], AbstractContextManager[object]]


@contextmanager
def by_towpath(rig: Rig, source: Database, target: Database) -> Iterator[tuple[nodes.Node, nodes.Node]]:
    producer = nodes.producer(rig, rig.home(), f"database = '{source.url}'\ntables = ['t']")
    producer.command("capture", "install")
    with producer.run(), nodes.subscriber(producer, f"database = '{target.url}'").run() as subscriber:
        wait("the first load", lambda: "in_sync" in str(subscriber.status()), 0.1)
        yield producer, subscriber


@contextmanager
def natively(_: Rig, source: Database, target: Database) -> Iterator[None]:
    source.run(
        "CREATE PUBLICATION p FOR TABLE t; SELECT pg_create_logical_replication_slot('s', 'pgoutput');"
    )
    options = "create_slot = false, copy_data = false"
    target.run(f"CREATE SUBSCRIPTION s CONNECTION '{source.url}' PUBLICATION p WITH ({options});")
    yield
    target.run("DROP SUBSCRIPTION s;")


@contextmanager
def by_bucardo(rig: Rig, source: Database, target: Database) -> Iterator[None]:
    # It puts the name of its folder in lower case, which that of a temporary one is already.
    folder = tempfile.TemporaryDirectory()
    home, port = Path(folder.name), urlsplit(rig.postgres).port
    # Without a file of its own, it would go to the server on port 5432.
    (home / "bucardorc").write_text(
        f"dbhost = 127.0.0.1\ndbport = {port}\ndbname = bucardo\ndbuser = bucardo\n"
    )

    def bucardo(words: str) -> None:
        output(["bucardo", "--bucardorc", "bucardorc", *words.split()], home)

    with folder, connected(f"{rig.postgres}/postgres") as server:
        if not server.run("SELECT 1 FROM pg_roles WHERE rolname = 'bucardo';"):
            server.run("CREATE USER bucardo SUPERUSER;")
        server.run("CREATE DATABASE bucardo OWNER bucardo;")
        bucardo(f"install --batch --quiet --piddir {home}")
        bucardo(
            f"set reason_file={home}/reason warning_file={home}/warning log_conflict_file={home}/conflict"
        )
        for name, database in (("source", source), ("target", target)):
            bucardo(
                f"add db {name} dbname={database.url.rsplit('/')[-1]} host=127.0.0.1 port={port} user=postgres"
            )
        bucardo("add sync rows tables=t dbs=source:source,target:target")
        bucardo(f"start --log-destination {home}")
        wait("Bucardo", (home / "bucardo.kid.sync.rows.pid").exists)
        try:
            yield
        finally:
            pids = [int(file.read_text().split()[0]) for file in home.glob("bucardo.*.pid")]
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
        server.run("DROP DATABASE bucardo WITH (FORCE);")


@contextmanager
def replicated(rig: Rig, replicator: Replicator) -> Iterator[tuple[Database, Database]]:
    with new_database(rig) as source, new_database(rig) as target:
        with replicator(rig, source, target):
            source.run(insert(0, 0))
            target.wait_for_row(0, 0.05)
            yield source, target
        target.check_equal(source)


def time_stream(rig: Rig, replicator: Replicator, count: int = STREAMED) -> float:
    """Seconds from the first insert until the last row is visible."""
    with replicated(rig, replicator) as (source, target):

        def write() -> None:
            for first in range(1, count, 1000):
                source.run(insert(first, first + 999))
            target.wait_for_row(count, 0.01)

        return timed(write)


def stream(rig: Rig) -> Iterator[Result]:
    ours, bucardo, native = medians(
        rig, *(partial(time_stream, rig, by) for by in (by_towpath, by_bucardo, natively))
    )
    work = f"{STREAMED:,} rows in transactions of 1,000"
    yield faster(work, ours, "Bucardo", bucardo, 2.5)
    yield faster(work, ours, "logical replication", native, 0.5)


def median_delay_ms(rig: Rig, replicator: Replicator) -> float:
    delays = []
    with replicated(rig, replicator) as (source, target):
        for number in range(1, 21):
            time.sleep(0.05)
            source.run(insert(number, number))
            start = time.monotonic()
            target.wait_for_row(number, 0.0005)
            delays.append((time.monotonic() - start) * 1000)
    return statistics.median(delays)


def one_row(rig: Rig) -> Iterator[Result]:
    ours, theirs = medians(rig, *(partial(median_delay_ms, rig, by) for by in (by_towpath, by_bucardo)))
    yield faster("one row, commit to visible: p50", ours, "Bucardo", theirs, 20, "ms")


def copy(rig: Rig) -> Iterator[Result]:
    source, home = fill_mariadb(rig, COPIED), rig.home()

    def by_copy(target: str) -> None:
        output([rig.program, "copy", source, target, "--table", "t"], home)

    def by_pgloader(target: str) -> None:
        schema = f"ALTER SCHEMA '{Path(source).name}' RENAME TO 'public'"
        (home / "load").write_text(f"LOAD DATABASE FROM {source} INTO {target} {schema};")
        output(["pgloader", "--root-dir", str(home), "load"], home)

    def measure(tool: Callable[[str], None]) -> float:
        with new_database(rig) as target:
            # pgloader takes the two servers to have one time zone.
            target.run(f"DROP TABLE t; ALTER DATABASE {Path(target.url).name} SET timezone = 'UTC';")
            seconds = timed(partial(tool, target.url))
            # The two choose different types for MariaDB's boolean.
            target.run("ALTER TABLE t ALTER checked TYPE bool USING checked::int::bool;")
            target.check_equal(expected)
            return seconds

    with new_database(rig) as expected:
        expected.run(insert(1, COPIED))
        ours, theirs = medians(rig, partial(measure, by_copy), partial(measure, by_pgloader))
    yield faster("1 million rows, MariaDB to PostgreSQL, by `copy`", ours, "pgloader", theirs, 1)


def first_load(rig: Rig) -> Iterator[Result]:
    with new_database(rig) as source, new_database(rig) as target, ExitStack() as stack:
        source.run(insert(1, COPIED) + "VACUUM ANALYZE t; CHECKPOINT;")
        pair: list[nodes.Node] = []
        loaded = timed(lambda: pair.extend(stack.enter_context(by_towpath(rig, source, target))))
        verified = timed(lambda: pair[1].command("verify"))
        target.check_equal(source)
        yield Result("1 million rows: a subscriber's first load", figure(loaded, "s"))
        yield Result("1 million rows: `verify`", figure(verified, "s"))
        yield under("1 million rows: memory", max(node.mib() for node in pair), 150, "MiB")
