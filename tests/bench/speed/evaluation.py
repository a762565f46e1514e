"""Perplexity and KL of a causal model's W4A16 artifact: the difference between two `evaluate`
jobs' numbers of samples. That leaves out loading and the layers' errors, as the baseline does.
"""

import shutil
from dataclasses import dataclass

from speed import inputs, jobs
from speed.goals import Goals
from speed.report import Row
from speed.rows import Result, baselines, timed_row
from speed.setting import Setting
from speed.shapes import Shape, scoring_operations


@dataclass(frozen=True)
class Evaluation:
    shape: Shape
    samples: tuple[int, int]  # the fewer should fill a pass, which is what layers' errors cover
    length: int
    goals: Goals = ()

    @property
    def works(self) -> list[str]:
        sizes = f"{self.samples[1]} x {self.length} tokens"
        return [f"Perplexity and KL per 1,000 tokens, {self.shape.name}, {sizes}"]

    def rows(self, setting: Setting) -> list[Row]:
        daemon, saved = setting.daemon, setting.scratch / "saved"
        with (
            inputs.checkpoint(setting, self.shape) as folder,
            inputs.corpus(setting, self.shape, self.samples[1], self.length) as tokens,
        ):
            job = daemon.run(checkpoint=inputs.CHECKPOINT, method="rtn", evaluation=False)
            results = [self.ours(setting, job["name"])]
            if setting.peers:
                daemon.download(job["name"], saved)
            jobs.discard(daemon, job)
            results += baselines(
                setting,
                "torch_evaluation",
                "transformers",
                folder=folder,
                saved=saved,
                tokens=tokens,
            )
        shutil.rmtree(saved, ignore_errors=True)
        operations = 1000 * scoring_operations(self.shape, self.length)
        return [timed_row(setting, self.works[0], "ms", results, self.goals, operations)]

    def ours(self, setting: Setting, artifact: str) -> Result:
        only_scores = {"own_text": False, "reference": False, "domain_tokens": 0}
        options = {"corpus": inputs.CORPUS, "length": self.length, **only_scores}
        (short, _), (long, job) = (
            jobs.run(
                setting, type="evaluate", artifact=artifact, evaluation=options | {"samples": n}
            )
            for n in self.samples
        )
        cost = long.per_unit_beyond(short, (self.samples[1] - self.samples[0]) * self.length / 1000)
        figures = jobs.perplexities(setting.daemon, job)
        return Result("quantd", cost, "", figures | {"the whole job's s": long.seconds})
