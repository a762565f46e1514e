"""All of FAIR-Calib at W4A4, probing included, and then the default evaluation of its artifact."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from speed import inputs, jobs
from speed.goals import Goals
from speed.report import Row
from speed.rows import Result, multiplied_up, timed_row
from speed.setting import Setting, Sizes
from speed.shapes import Shape
from speed.timing import at_depth

HOLDER = """
import sys, torch
rest = torch.cuda.mem_get_info()[0] - int(sys.argv[1])
taken = torch.empty(rest, dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def gpu_held_to(free_bytes: int) -> Iterator[None]:
    """Inside, another process has the rest of the GPU's memory. 0 holds nothing."""
    if not free_bytes:
        yield
        return
    command = [sys.executable, "-c", HOLDER, str(free_bytes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        assert holder.stdout.readline(), "the GPU's memory could not be taken"
        yield


@dataclass(frozen=True)
class Whole:
    shape: Shape
    length: int
    depths: tuple[int, int]
    goals: tuple[Goals, Goals] = ((), ())
    sizes: Sizes = field(default_factory=dict)  # in place of defaults
    gpu_bytes: int = 0  # that are left free; 0 for all

    @property
    def works(self) -> list[str]:
        sized = "reduced sizes" if self.sizes else "default sizes"
        sized += f" in {self.gpu_bytes >> 30} GiB" if self.gpu_bytes else ""
        return [
            f"{work} at {sized}, {self.shape.name}{multiplied_up(self.depths)}"
            for work in ("All of FAIR-Calib", "Evaluation")
        ]

    def rows(self, setting: Setting) -> list[Row]:
        quantizing, evaluating = {}, {}
        with (
            gpu_held_to(self.gpu_bytes),
            inputs.corpus(setting, self.shape, inputs.PROBED_ROWS, self.length),
        ):
            for layers in self.depths:
                with inputs.checkpoint(setting, self.shape.cut_to(layers)):
                    quantizing[layers], job = jobs.run(
                        setting,
                        checkpoint=inputs.CHECKPOINT,
                        corpus=inputs.CORPUS,
                        method="fair-calib",
                        scheme="w4a4",
                        calibration={"length": self.length, **self.sizes.get("calibration", {})},
                        probe=self.sizes.get("probe", {}),
                        evaluation=False,
                    )
                    evaluating[layers], _ = jobs.run(
                        setting,
                        type="evaluate",
                        artifact=job["name"],
                        evaluation={
                            "corpus": inputs.CORPUS,
                            "domain_tokens": 0,
                            **self.sizes.get("evaluation", {}),
                        },
                    )
                    jobs.discard(setting.daemon, job)
        note = "; ".join(f"{part} {dict(sizes)}" for part, sizes in self.sizes.items())
        costs = (at_depth(each, self.shape.layers) for each in (quantizing, evaluating))
        return [
            timed_row(setting, work, "s", [Result("quantd", cost, note)], goals)
            for work, cost, goals in zip(self.works, costs, self.goals, strict=True)
        ]
