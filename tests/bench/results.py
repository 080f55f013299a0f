"""What the workloads find, as the rows of one table."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from rig import Rig

HEADING = "| Work | Towpath | Beside it | Ratio | Target | |\n| --- | --- | --- | --- | --- | --- |"


@dataclass
class Result:
    work: str
    ours: str
    beside: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool = True

    def __str__(self) -> str:
        verdict = "" if self.is_met else "MISSED"
        return f"| {self.work} | {self.ours} | {self.beside} | {self.ratio} | {self.target} | {verdict} |"


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def faster(work: str, ours: float, peer: str, theirs: float, least: float, unit: str = "s") -> Result:
    """The peer must take at least `least` times as long."""
    ratio, beside = theirs / ours, f"{peer}: {figure(theirs, unit)}"
    return Result(
        work, figure(ours, unit), beside, f"{ratio:.3g} times as fast", f"{least:g}", ratio >= least
    )


def within(work: str, ours: float, other: str, theirs: float, most: float, unit: str = "s") -> Result:
    """Towpath may take at most `most` times as much."""
    ratio, beside = ours / theirs, f"{other}: {figure(theirs, unit)}"
    return Result(
        work, figure(ours, unit), beside, f"{ratio:.3g} times as much", f"at most {most:g}", ratio <= most
    )


def under(work: str, ours: float, most: float, unit: str) -> Result:
    return Result(work, figure(ours, unit), target=f"under {most:g} {unit}", is_met=ours < most)


def medians(rig: Rig, *measures: Callable[[], float]) -> list[float]:
    """They take turns, so that a slow spell of the machine hits them all."""
    columns = list(zip(*([measure() for measure in measures] for _ in range(rig.runs))))
    print("  runs: " + "; ".join(" ".join(f"{value:.3g}" for value in column) for column in columns))
    return [statistics.median(column) for column in columns]
