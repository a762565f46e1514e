"""What every group of rows is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from support import Daemon

Sizes = Mapping[str, Mapping[str, int]]  # a job's options, by section


@dataclass(frozen=True)
class Setting:
    daemon: Daemon  # running, with an empty data folder, and for this group alone
    scratch: Path  # an empty folder, removed after the group
    device: str  # "cpu" or "cuda"
    threads: int  # for quantd and for every peer
    peers: bool  # false: time quantd alone
    smoke: bool  # the least work that still runs the code; its figures mean nothing
    only: str  # compute rows are left out unless their names hold this
    sizes: Sizes  # that replace those of the group `real`

    def wants(self, work: str) -> bool:
        return self.only.casefold() in work.casefold()
