"""Searches in a ledger of five million deliveries, through the monitor's API."""

import sqlite3
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from databases import mariadb
from nodes import Node
from results import Result, figure, under
from rig import Rig

FILES = 1_000_000
SUBSCRIBERS = 5
MOST_MS = 200

# Each with how many items its first answer must have. One that runs out of time must have some of those.
SEARCHES = {
    "transfers": 50,
    "transfers?text=t639_0000123": 1,
    "transfers?text=T639_00": 50,
    "transfers?text=day-7/": 50,
    "transfers?text=nothing": 0,
    "transfers?text=*0999990.grb": 1,
    "transfers?text=*nothing": 0,
    "transfers?share=centre.s3": 50,
    "transfers?node=office-4": 50,
    "transfers?outcome=parked": 10,
    "transfers?node=office-0&share=centre.s1": 0,
    "transfers?until=5d&outcome=saved&node=office-9": 50,
    "transfers/123": None,
}


def filling(numbers: Callable[[int], str], concat: Callable[..., str], pad: str) -> str:
    """Files over eleven days in ten shares, each of which has five of 50 offices as its subscribers."""
    at = f"{int(time.time() - FILES) * 1000} + n * 1000"
    name = concat("'t639_'", pad, "'.grb2'")
    path = concat("'day-'", "CAST((n - n % 86400) / 86400 AS SIGNED)", "'/'", name)
    office = concat("'office-'", "CAST(n % 10 * 5 + k AS SIGNED)")
    outcome = "CASE WHEN n % 100000 = 7 AND k = 0 THEN 'parked' ELSE 'saved' END"
    subscribers = " UNION ALL ".join(f"SELECT {k} AS k" for k in range(SUBSCRIBERS))
    return f"""INSERT INTO items (id, at, share, seq, op, path, path_key, name_key, size, mtime, blake3)
        SELECT n, {at}, {concat("'centre.s'", "n % 10")}, n, 'put', {path}, {path}, {name},
            114212, {at}, '{"a" * 64}' FROM {numbers(FILES)};
        INSERT INTO deliveries (item, node, subscription, outcome, at, failures)
        SELECT n, {office}, 'all', {outcome}, {at} + 80, 0
            FROM {numbers(FILES)} CROSS JOIN ({subscribers}) AS subscribers ORDER BY n, 2;"""


@contextmanager
def monitor(rig: Rig, home: Path, keys: str) -> Iterator[Callable[[str], Any]]:
    with Node(rig, home).configure(f"[monitor]\nlisten = '127.0.0.1:0'\n{keys}").run() as node:
        get = node.api()
        get("transfers")
        yield get


def slowest(engine: str, get: Callable[[str], Any]) -> Iterator[Result]:
    whole: dict[str, float] = {}
    cut_short: dict[str, float] = {}
    for search, expected in SEARCHES.items():
        times = []
        for _ in range(5):
            start = time.monotonic()
            found = get(search)
            times.append((time.monotonic() - start) * 1000)
        is_cut_short = bool(found.get("searched_back_to"))
        if expected is not None:
            count = len(found["items"]) + len(found.get("further_back", []))
            if count != expected and not (is_cut_short and 0 < count < expected):
                raise AssertionError(f"{engine} found {count} for {search}, not {expected}")
        (cut_short if is_cut_short else whole)[search] = statistics.median(times)
    print(f"  {engine}: " + ", ".join(f"{search} {ms:.0f}" for search, ms in (whole | cut_short).items()))
    among = f"in {FILES * SUBSCRIBERS:,} deliveries, {engine}"
    yield under(f"the slowest of {len(whole)} searches that end {among}", max(whole.values()), MOST_MS, "ms")
    if cut_short:
        work = f"the slowest of {len(cut_short)} that run out of time {among}"
        yield Result(work, figure(max(cut_short.values()), "ms"))


def search(rig: Rig) -> Iterator[Result]:
    home = rig.home()
    with monitor(rig, home / "sqlite", "") as get:
        series = (
            "(WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT {}) SELECT n FROM up)"
        )
        with closing(sqlite3.connect(home / "sqlite/state/ledger.db", timeout=60)) as ledger:
            ledger.execute("PRAGMA cache_size = -500000")
            ledger.executescript(
                filling(series.format, lambda *parts: f"({') || ('.join(parts)})", "printf('%07d', n)")
            )
        yield from slowest("SQLite", get)

    mariadb(rig, f"CREATE DATABASE ledger_{home.name}")
    with monitor(rig, home / "mariadb", f"database = '{rig.mysql}/ledger_{home.name}'") as get:
        series = "(SELECT seq AS n FROM seq_1_to_{}) AS series"
        sql = filling(series.format, lambda *parts: f"concat({', '.join(parts)})", "lpad(n, 7, '0')")
        mariadb(rig, f"USE ledger_{home.name}; {sql}")
        yield from slowest("MariaDB", get)
