"""The benchmark's results, and their two forms: Markdown and JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import markdown
from speed.goals import Goals

NOT_INSTALLED, FAILED = "not installed", "failed"
VERDICTS = {True: "met", False: "**missed**", None: "not measured"}


@dataclass(frozen=True)
class Measurement:
    """One contender's figure, in its row's unit. Without a value, `note` says why."""

    name: str
    value: float | None
    note: str = ""  # the settings that it ran with
    details: Mapping[str, float] = field(default_factory=dict)  # such as its perplexity


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: Measurement
    others: Sequence[Measurement] = ()
    higher_is_better: bool = False
    goals: Goals = ()
    operations: float | None = None  # the arithmetic that the work needs
    limit: float | None = None  # the best value that the hardware allows
    held_to: str = ""  # the type of the products whose rate sets the limit

    @property
    def value(self) -> float | None:
        return self.ours.value

    def advantage_over(self, value: float | None) -> float | None:
        """Above 1 where quantd's figure is the better one."""
        if not (value and self.ours.value):
            return None
        return self.ours.value / value if self.higher_is_better else value / self.ours.value

    @property
    def ratio(self) -> float | None:
        """Against the best of the others."""
        ratios = (self.advantage_over(other.value) for other in self.others)
        return min((ratio for ratio in ratios if ratio), default=None)

    @property
    def share_of_limit(self) -> float | None:
        return self.advantage_over(self.limit)

    @property
    def targets(self) -> dict[str, bool | None]:
        """Whether each goal is met, by its text."""
        return {goal.text: goal.is_met_by(getattr(self, goal.figure)) for goal in self.goals}


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def cell(measurement: Measurement, unit: str) -> str:
    return measurement.note if measurement.value is None else f"{figure(measurement.value)} {unit}"


def print_header() -> None:
    markdown.header("Work", "quantd", "Others", "Ratio", "G operations", "Of the limit", "Target")


def print_row(row: Row) -> None:
    held_to = f" of {row.held_to}" if row.held_to else ""
    markdown.row(
        row.work,
        cell(row.ours, row.unit),
        "; ".join(f"{other.name}: {cell(other, row.unit)}" for other in row.others),
        f"{row.ratio:.2f}x" if row.ratio else "",
        figure(row.operations / 1e9) if row.operations else "",
        f"{row.share_of_limit:.0%}{held_to}" if row.share_of_limit else "",
        "; ".join(f"{text}: {VERDICTS[met]}" for text, met in row.targets.items()),
    )


def print_details(rows: Sequence[Row]) -> None:
    """What else was measured of each contender, and how it was set."""
    markdown.header("Work", "Contender", "Also measured", "Settings")
    for row in rows:
        for each in (row.ours, *row.others):
            if each.value is not None and (each.details or each.note):
                details = ", ".join(f"{key} {figure(v)}" for key, v in each.details.items())
                markdown.row(row.work, each.name, details, each.note)


def as_json(row: Row) -> dict[str, object]:
    stored = {key: value for key, value in asdict(row).items() if key != "goals"}
    return stored | {key: getattr(row, key) for key in ("ratio", "share_of_limit", "targets")}
