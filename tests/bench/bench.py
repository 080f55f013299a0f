"""Measures Towpath's release build beside its peers. Every copy is checked against its source.

It exits with 1 if a target is missed. docs/performance.md describes the method.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import files
import floors
import latency
import ledger
import letters
import link
import nodes
import receipts
import rows
import scale
from results import HEADING, Result
from rig import Rig

WORKLOADS: dict[str, Callable[[Rig], Iterator[Result]]] = {
    "floors": floors.floors,
    "small": files.small,
    "large": files.large,
    "latency": latency.latency,
    "difference": files.difference,
    "far": link.far,
    "stream": rows.stream,
    "row": rows.one_row,
    "copy": rows.copy,
    "load": rows.first_load,
    "letters": letters.many,
    "letter": letters.one_large,
    "fan-out": scale.fan_out,
    "growth": scale.growth,
    "million": scale.million,
    "ledger": ledger.search,
    "receipts": receipts.receipts,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--towpath", "--broker", "--postgres", "--mysql", "--work"):
        parser.add_argument(option, required=True)
    parser.add_argument("--runs", type=int, default=3, help="how many runs each median is of")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    rig = Rig(
        options.towpath, options.broker, options.postgres, options.mysql, Path(options.work), options.runs
    )
    results = []
    with nodes.monitor(rig).configure("[monitor]\nlisten = '127.0.0.1:0'").run() as monitor:
        monitor.wait_until_ok()
        for name in options.workloads or WORKLOADS:
            print(name)
            for result in WORKLOADS[name](rig):
                print(f"  {result}")
                results.append(result)
    print("", HEADING, *results, sep="\n")
    return int(not all(result.is_met for result in results))


if __name__ == "__main__":
    sys.exit(main())
