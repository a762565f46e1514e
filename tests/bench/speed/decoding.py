"""One denoising step per prompt: the difference between two `generate` jobs' numbers of steps.

In that difference, half of the window is masked on average.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from speed import inputs, jobs
from speed.goals import Goals
from speed.report import Row
from speed.rows import Result, baselines, multiplied_up, timed_row
from speed.setting import Setting
from speed.shapes import Shape, denoising_operations
from speed.timing import Cost, at_depth

KINDS = ["unquantized", "W4A4"]
BASELINE_STEPS = 8  # at most: PyTorch is timed with no starting and loading to drown out


@dataclass(frozen=True)
class Decoding:
    shape: Shape
    prompts: int
    length: int  # of a prompt
    window: int
    steps: tuple[int, int]
    goals: tuple[Goals, Goals] = ((), ())  # for each of KINDS
    depths: tuple[int, ...] = ()  # to measure quantd at, in place of the shape's own

    @property
    def works(self) -> list[str]:
        sizes = f"{self.prompts} x ({self.length} + {self.window}) tokens"
        return [
            f"A denoising step per prompt, {kind}, {self.shape.name}, {sizes}"
            + multiplied_up(self.depths)
            for kind in KINDS
        ]

    def rows(self, setting: Setting) -> list[Row]:
        works = dict(zip(KINDS, self.works, strict=True))
        costs: dict[str, dict[int, Cost]] = {
            kind: {} for kind in KINDS if setting.wants(works[kind])
        }
        others: dict[str, list[Result]] = {}
        for layers in self.depths or [self.shape.layers]:
            with inputs.checkpoint(setting, self.shape.cut_to(layers)) as folder:
                job = self.quantize(setting)
                for kind, model in zip(KINDS, [inputs.CHECKPOINT, job["name"]], strict=True):
                    if kind not in costs:
                        continue
                    costs[kind][layers], outputs = self.step(setting, model)
                    if kind not in others:
                        others[kind] = self.theirs(setting, model, folder, outputs)
                jobs.discard(setting.daemon, job)
        return [
            timed_row(
                setting,
                works[kind],
                "ms",
                [Result("quantd", at_depth(costs[kind], self.shape.layers)), *others[kind]],
                goals,
                denoising_operations(self.shape, self.length, self.window),
                integers=kind == "W4A4",
            )
            for kind, goals in zip(KINDS, self.goals, strict=True)
            if kind in costs
        ]

    def quantize(self, setting: Setting) -> jobs.Job:
        """Transforms that are not trained cost as much to apply as trained ones."""
        with inputs.corpus(setting, self.shape, 1, self.window):
            job: jobs.Job = setting.daemon.run(
                checkpoint=inputs.CHECKPOINT,
                corpus=inputs.CORPUS,
                method="flatquant",
                scheme="w4a4",
                calibration={"samples": 1, "length": self.window, "epochs": 0},
                evaluation=False,
            )
        return job

    def step(self, setting: Setting, model: str) -> tuple[Cost, inputs.Tokens]:
        """Also gives what the shorter job wrote."""
        texts, _ = inputs.prompts(self.shape, self.prompts, self.length)
        request = {"type": "generate", "model": model, "prompts": texts, "window": self.window}
        (short, job), (long, _) = (jobs.run(setting, **request, steps=n) for n in self.steps)
        cost = long.per_unit_beyond(short, (self.steps[1] - self.steps[0]) * self.prompts)
        return cost, jobs.outputs(job)

    def theirs(
        self, setting: Setting, model: str, checkpoint: Path, outputs: inputs.Tokens
    ) -> list[Result]:
        saved = setting.scratch / "saved"
        quantized = setting.peers and model != inputs.CHECKPOINT
        results = baselines(
            setting,
            "torch_decoding",
            folder=setting.daemon.download(model, saved) if quantized else checkpoint,
            layers=self.shape.layers,
            prompts=inputs.prompts(self.shape, self.prompts, self.length)[1],
            window=self.window,
            steps=(self.steps[0], min(self.steps[1], BASELINE_STEPS)),
            outputs=outputs,
        )
        shutil.rmtree(saved, ignore_errors=True)
        return results
