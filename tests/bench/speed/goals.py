"""What a row's figures should reach."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Goal:
    text: str
    figure: Literal["value", "ratio", "share_of_limit"]  # of a Row
    least: float = 0
    most: float = math.inf

    def is_met_by(self, figure: float | None) -> bool | None:
        """None where the figure was not measured."""
        return None if figure is None else self.least <= figure <= self.most


Goals = tuple[Goal, ...]


def times(ratio: float) -> Goal:
    return Goal(f"{ratio:g}x", "ratio", least=ratio)


def of_limit(share: float, limit: str = "the limit") -> Goal:
    return Goal(f"{share:.0%} of {limit}", "share_of_limit", least=share)


def under(value: float, unit: str) -> Goal:
    """`unit` is the row's, and may go on with a condition."""
    return Goal(f"under {value:,g} {unit}", "value", most=value)
