"""A causal model's greedy text for a batch of prompts, per new token: the difference between two
`generate` jobs' windows.
"""

from dataclasses import dataclass

from speed import inputs, jobs
from speed.goals import Goals
from speed.report import Row
from speed.rows import Result, baselines, timed_row
from speed.setting import Setting
from speed.shapes import Shape, token_operations


@dataclass(frozen=True)
class Generation:
    shape: Shape
    prompts: int
    length: int  # of a prompt
    windows: tuple[int, int]
    goals: Goals = ()

    @property
    def works(self) -> list[str]:
        sizes = f"{self.prompts} x ({self.length} + {self.windows[1]}) tokens"
        return [f"Causal generation per token, {self.shape.name}, {sizes}"]

    def rows(self, setting: Setting) -> list[Row]:
        texts, ids = inputs.prompts(self.shape, self.prompts, self.length)
        with inputs.checkpoint(setting, self.shape) as folder:
            request = {"type": "generate", "model": inputs.CHECKPOINT, "prompts": texts}
            (short, first), (long, last) = (
                jobs.run(setting, **request, window=window) for window in self.windows
            )
            few, tokens = (sum(map(len, jobs.outputs(job))) for job in (first, last))
            details = {"tokens": tokens, "the whole job's s": long.seconds}
            results = [Result("quantd", long.per_unit_beyond(short, tokens - few), "", details)]
            results += baselines(
                setting,
                "torch_generation",
                "transformers",
                folder=folder,
                prompts=ids,
                windows=self.windows,
                outputs=jobs.outputs(last),
            )
        operations = token_operations(self.shape, self.length + sum(self.windows) // 2)
        return [timed_row(setting, self.works[0], "ms", results, self.goals, operations)]
