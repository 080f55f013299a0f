"""A table of eight columns and about 130 bytes a row, in PostgreSQL and MariaDB."""

import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from rig import Rig, output, wait

TABLE = """CREATE TABLE t (id bigint PRIMARY KEY, station varchar(12), at timestamptz, mm numeric(8,2),
    level float8, quality int, checked bool, note text);"""
CHECKSUM = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM t;"


def insert(first: int, last: int) -> str:
    return f"""INSERT INTO t SELECT n, 'station-' || n % 500, timestamptz '2026-01-01 00:00+00' + n * interval '1 s',
        n % 9000 / 10.0, n / 8.0, n % 5, n % 2 = 0, md5(n::text) || md5((-n)::text)
        FROM generate_series({first}, {last}) AS n;"""


def fill_mariadb(rig: Rig, count: int) -> str:
    """Returns the URL of a new database with the rows that `insert` makes."""
    name = f"source_{uuid.uuid4().hex[:8]}"
    mariadb(
        rig,
        f"""CREATE DATABASE {name}; USE {name}; SET time_zone = '+00:00'; SET GLOBAL time_zone = '+00:00';
        CREATE TABLE t (id bigint PRIMARY KEY, station varchar(12), at timestamp NULL, mm numeric(8,2),
            level double, quality int, checked bool, note text);
        INSERT INTO t SELECT n, concat('station-', n % 500), timestamp '2026-01-01 00:00:00' + INTERVAL n SECOND,
            n % 9000 / 10.0, n / 8.0, n % 5, n % 2 = 0, concat(md5(n), md5(-n))
            FROM (SELECT CAST(seq AS SIGNED) AS n FROM seq_1_to_{count}) AS series""",
    )
    return f"{rig.mysql}/{name}"


def mariadb(rig: Rig, sql: str) -> None:
    server = urlsplit(rig.mysql)
    output(
        ["mariadb", "--no-defaults", "-uroot", f"-h{server.hostname}", f"-P{server.port}", "-e", sql],
        rig.work,
    )


class Database:
    """One of PostgreSQL's, and a psql that stays connected to it."""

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

    def check_equal(self, source: "Database") -> None:
        if self.run(CHECKSUM) != source.run(CHECKSUM):
            raise AssertionError(f"{self.url} differs from {source.url}")


@contextmanager
def connected(url: str) -> Iterator[Database]:
    command = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as psql:
        yield Database(url, psql)


@contextmanager
def new_database(rig: Rig) -> Iterator[Database]:
    """It has the empty table."""
    name = f"bench_{uuid.uuid4().hex[:8]}"
    with connected(f"{rig.postgres}/postgres") as server:
        server.run(f"CREATE DATABASE {name}; CHECKPOINT;")
        with connected(f"{rig.postgres}/{name}") as database:
            database.run(f"SET client_min_messages = warning; {TABLE}")
            yield database
        server.run(f"DROP DATABASE {name} WITH (FORCE);")
