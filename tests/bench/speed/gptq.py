"""Whole W4A16 jobs, from submission to the finished artifact, beside the peers' load, quantize
and save. Every side gets the same files, tokens and grid.
"""

import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from speed import contenders, inputs, jobs
from speed.goals import Goals
from speed.report import Row
from speed.rows import Result, multiplied_up, timed_row
from speed.setting import Setting
from speed.shapes import Shape, gptq_operations
from speed.timing import Cost, at_depth

# By name: the package, the module under contenders/, and its options.
PEERS: dict[str, tuple[str, str, dict[str, bool]]] = {
    "llm-compressor": ("llmcompressor", "llm_compressor", {}),
    "GPTQModel": ("gptqmodel", "gptq_model", {}),
    "GPTQModel's GPTAQ": ("gptqmodel", "gptq_model", {"gptaq": True}),
}
REPORTED_OPTIONS = ["method", "clip_search", "sequential", "correction", "damping"]
HELD_OUT = 4, 256  # samples, and their length


@dataclass(frozen=True)
class Gptq:
    shape: Shape
    samples: int
    length: int
    goals: Goals = ()
    group: int = 128
    batch: int = 8  # the peers'
    depths: tuple[int, ...] = ()  # to measure at, in place of the shape's own
    method: str | None = "gptq"  # None names none
    peers: tuple[str, ...] = ("llm-compressor", "GPTQModel")

    @property
    def works(self) -> list[str]:
        method = self.method.upper() if self.method else "The default method,"
        return [
            f"{method} W4A16 g{self.group}, {self.shape.name}, "
            f"{self.samples} x {self.length} tokens{multiplied_up(self.depths)}"
        ]

    def rows(self, setting: Setting) -> list[Row]:
        runs: dict[str, dict[int, Result]] = defaultdict(dict)
        with inputs.corpus(setting, self.shape, self.samples, self.length) as tokens:
            for layers in self.depths or [self.shape.layers]:
                with inputs.checkpoint(setting, self.shape.cut_to(layers)) as folder:
                    for result in self.results(setting, folder, tokens):
                        runs[result.name][layers] = result
        results = [self.at_full_depth(each) for each in runs.values()]
        operations = gptq_operations(self.shape, self.samples, self.length, not self.method)
        return [timed_row(setting, self.works[0], "s", results, self.goals, operations)]

    def at_full_depth(self, runs: dict[int, Result]) -> Result:
        costs: dict[int, Cost] = {}
        for layers, result in runs.items():
            if not result.cost:
                return result
            costs[layers] = result.cost
        return Result(result.name, at_depth(costs, self.shape.layers), result.note, result.details)

    def results(self, setting: Setting, folder: Path, tokens: inputs.Tokens) -> list[Result]:
        saved = setting.scratch / "saved"
        scored = setting.peers and (self.shape.is_pretrained or not self.method)
        results = [self.ours(setting, saved / "quantd" if scored else None)]
        if setting.peers:
            results += [
                self.theirs(setting, name, folder, tokens, saved / name) for name in self.peers
            ]
        if scored:
            finished = [result for result in results if result.cost]
            scores = contenders.call(
                "transformers",
                "quality",
                folder=folder,
                tokens=inputs.samples_for(self.shape, *HELD_OUT, held_out=True),
                saved=[saved / result.name for result in finished],
            )
            for result, score in zip(finished, scores, strict=True):
                result.details.update(score)
        shutil.rmtree(saved, ignore_errors=True)
        return results

    def ours(self, setting: Setting, save_to: Path | None) -> Result:
        cost, job = jobs.run(
            setting,
            checkpoint=inputs.CHECKPOINT,
            corpus=inputs.CORPUS,
            mix_in=0,  # the peers get the same tokens
            scheme="w4a16",
            group_size=self.group,
            calibration={"samples": self.samples, "length": self.length},
            evaluation=False,
            **({"method": self.method} if self.method else {}),
        )
        if save_to:
            setting.daemon.download(job["name"], save_to)
        jobs.discard(setting.daemon, job)
        options = ", ".join(f"{key} {job[key]}".lower() for key in REPORTED_OPTIONS)
        return Result("quantd", cost, f"its defaults: columns by falling diagonal, {options}")

    def theirs(
        self, setting: Setting, name: str, folder: Path, tokens: inputs.Tokens, out: Path
    ) -> Result:
        package, module, own = PEERS[name]
        options = {"group": self.group, "batch": self.batch, "device": setting.device, "out": out}
        try:
            return Result(
                name,
                *contenders.call(package, module, folder=folder, tokens=tokens, **options, **own),
            )
        except contenders.Unavailable as reason:
            return Result(name, None, str(reason))
