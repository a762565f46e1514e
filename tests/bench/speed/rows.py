"""Makes the report's rows out of costs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from speed import contenders, machine
from speed.goals import Goals, under
from speed.report import Measurement, Row
from speed.setting import Setting
from speed.timing import Cost

PER_SECOND = {"s": 1, "ms": 1000}
PEAK = "peak MB"


@dataclass(frozen=True)
class Result:
    """One contender's. Without a cost, `note` says why."""

    name: str
    cost: Cost | None
    note: str = ""
    details: dict[str, float] = field(default_factory=dict)

    def in_unit(self, unit: str) -> Measurement:
        if not self.cost:
            return Measurement(self.name, None, self.note)
        if self.cost.seconds <= 0:  # a difference of two runs
            return Measurement(self.name, None, "lost in noise")
        details = {f"CPU {unit}": self.cost.cpu_seconds * PER_SECOND[unit]}
        if self.cost.peak_bytes:
            details[PEAK] = self.cost.peak_bytes / 1e6
        value = self.cost.seconds * PER_SECOND[unit]
        return Measurement(self.name, value, self.note, details | self.details)


def baselines(
    setting: Setting, module: str, package: str = "torch", **arguments: object
) -> list[Result]:
    """The results of one of the PyTorch modules under contenders/."""
    if not setting.peers:
        return []
    try:
        return list(contenders.call(package, module, device=setting.device, **arguments))
    except contenders.Unavailable as reason:
        return [Result("PyTorch", None, str(reason))]


def timed_row(
    setting: Setting,
    work: str,
    unit: str,
    results: Sequence[Result],
    goals: Goals = (),
    operations: float | None = None,
    integers: bool = False,
) -> Row:
    """quantd's result comes first. The limit is the arithmetic at the rate of the machine's best
    product, of those that take real numbers unless the work's are `integers`.
    """
    ours, *others = (result.in_unit(unit) for result in results)
    rates = machine.product_rates(setting.device)
    fit = [kind for kind in rates if integers or kind in ("fp32", "bf16")]
    if not (operations and fit):
        return Row(work, unit, ours, others, goals=goals, operations=operations)
    best = max(fit, key=rates.__getitem__)
    limit = operations / rates[best] * PER_SECOND[unit]
    return Row(work, unit, ours, others, False, goals, operations, limit, best)


def memory_row(rows: Iterable[Row]) -> Row | None:
    """The largest of the peaks that these rows' workers had."""
    peaks = [(row.ours.details[PEAK], row.work) for row in rows if PEAK in row.ours.details]
    if not peaks:
        return None
    peak, work = max(peaks)
    ours = Measurement("quantd", peak, f"in {work}")
    return Row("A worker's peak memory beside mapped files", "MB", ours, goals=(under(4000, "MB"),))


def multiplied_up(depths: Sequence[int]) -> str:
    return f", multiplied up from {' and '.join(map(str, depths))} layers" if depths else ""
