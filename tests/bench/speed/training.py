"""One FAIR-Calib training step at W4A4: the difference between two jobs' numbers of epochs."""

from dataclasses import dataclass

from speed import inputs, jobs
from speed.goals import Goals
from speed.report import Row
from speed.rows import Result, baselines, timed_row
from speed.setting import Setting
from speed.shapes import Shape, training_operations
from speed.timing import Cost


@dataclass(frozen=True)
class Training:
    shape: Shape
    batch: int
    length: int
    steps: int  # that the longer job takes beyond the shorter, on each layer
    goals: Goals = ()

    @property
    def works(self) -> list[str]:
        return [f"A FAIR-Calib step, {self.shape.name}, {self.batch} x {self.length} tokens"]

    @property
    def window(self) -> int:
        return self.length // 4

    def rows(self, setting: Setting) -> list[Row]:
        with (
            inputs.checkpoint(setting, self.shape) as folder,
            inputs.corpus(setting, self.shape, self.batch, self.length) as tokens,
        ):
            (short, loss), (long, _) = (self.train(setting, n) for n in (1, 1 + self.steps))
            step = long.per_unit_beyond(short, self.steps * self.shape.layers)
            results = [Result("quantd", step, "", {"first loss": loss})]
            results += baselines(
                setting, "torch_training", folder=folder, tokens=tokens, window=self.window
            )
        operations = training_operations(self.shape, self.batch, self.length)
        return [timed_row(setting, self.works[0], "ms", results, self.goals, operations)]

    def train(self, setting: Setting, epochs: int) -> tuple[Cost, float]:
        """An epoch is one step. A flat window in place of the prior leaves probing out."""
        sizes = {"samples": self.batch, "batch": self.batch, "length": self.length}
        cost, job = jobs.run(
            setting,
            checkpoint=inputs.CHECKPOINT,
            corpus=inputs.CORPUS,
            method="fair-calib",
            scheme="w4a4",
            weighting="window",
            probe={"window": self.window},
            calibration=sizes | {"epochs": epochs},
            evaluation=False,
        )
        loss = setting.daemon.diagnostics(job)["layers"][0]["loss"]["start"]
        jobs.discard(setting.daemon, job)
        return cost, loss
