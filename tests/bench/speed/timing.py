"""The rules of timing, which are the same for quantd and for its peers."""

import time
from collections.abc import Callable
from dataclasses import dataclass

MOST_RUNS, ENOUGH_SECONDS = 5, 3.0


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int = 0  # of anonymous memory; 0 where it is not watched

    def per_unit_beyond(self, less: "Cost", units: float) -> "Cost":
        """What each of the `units` of work costs that this run did and `less` did not."""
        return Cost(
            (self.seconds - less.seconds) / units,
            (self.cpu_seconds - less.cpu_seconds) / units,
            max(self.peak_bytes, less.peak_bytes),
        )

    def plus(self, each: "Cost", units: float) -> "Cost":
        return Cost(
            self.seconds + units * each.seconds,
            self.cpu_seconds + units * each.cpu_seconds,
            max(self.peak_bytes, each.peak_bytes),
        )


def cost_of(work: Callable[[], object]) -> Cost:
    """For work that is done in this process."""
    start, cpu_start = time.perf_counter(), time.process_time()
    work()
    return Cost(time.perf_counter() - start, time.process_time() - cpu_start)


def best_of(run: Callable[[], Cost]) -> Cost:
    """Short work is repeated, and its quickest run counts."""
    costs = [run()]
    while len(costs) < MOST_RUNS and sum(cost.seconds for cost in costs) < ENOUGH_SECONDS:
        costs.append(run())
    return min(costs)


def at_depth(costs: dict[int, Cost], layers: int) -> Cost:
    """From the costs at one or two numbers of layers: the line through them, at `layers`."""
    if layers in costs:
        return costs[layers]
    few, more = sorted(costs)
    return costs[more].plus(costs[more].per_unit_beyond(costs[few], more - few), layers - more)
