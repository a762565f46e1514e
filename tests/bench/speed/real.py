"""The main job on real input. These take minutes to hours, so `--size` can lower their sizes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from speed import inputs, jobs
from speed.report import Row
from speed.rows import Result, timed_row
from speed.setting import Setting, Sizes
from speed.shapes import Shape, training_operations
from speed.timing import Cost
from support import CORPORA, expect


def sized(sizes: Sizes, setting: Setting, *sections: str) -> dict[str, Mapping[str, int]]:
    """These sections of a request, with what `--size` changes."""
    return {name: {**sizes.get(name, {}), **setting.sizes.get(name, {})} for name in sections}


def text_used(job: jobs.Job, section: str) -> str:
    used = job["result"][section]
    return f"{used['samples']} x {used['tokens'] // used['samples']} tokens"


@dataclass(frozen=True)
class FromSource:
    """One job, which imports the model, quantizes it by the default method and evaluates it."""

    source: str
    sizes: Sizes = field(default_factory=dict)  # in place of defaults

    @property
    def works(self) -> list[str]:
        return [f"From {self.source} to an evaluated W4A4 artifact"]

    def rows(self, setting: Setting) -> list[Row]:
        daemon, sizes = setting.daemon, sized(self.sizes, setting, "calibration", "evaluation")
        for name in ("prose-calibration", "prose-test"):
            daemon.upload_corpus(name, CORPORA / f"{name}.txt")
        request = {
            "checkpoint": self.source,
            "corpus": "prose-calibration",
            "scheme": "w4a4",
            "calibration": sizes["calibration"],
            "evaluation": {"corpus": "prose-test", **sizes["evaluation"]},
        }
        cost, job = jobs.run_once(daemon, request)
        figures = jobs.perplexities(daemon, job)
        jobs.discard(daemon, job)
        expect(daemon.delete(f"/v1/checkpoints/{job['checkpoint']}"), 204)
        work = (
            f"{self.works[0]}: {job['method']} on {text_used(job, 'calibration')}, "
            f"{job['calibration']['epochs']} epochs, evaluated on {text_used(job, 'evaluation')}"
        )
        return [timed_row(setting, work, "s", [Result("quantd", cost, "", figures)])]


@dataclass(frozen=True)
class OneLayer:
    """FAIR-Calib at W4A4, probing included. A second job, of fewer epochs, gives a step's time."""

    shape: Shape
    sizes: Sizes = field(default_factory=dict)  # in place of defaults

    @property
    def works(self) -> list[str]:
        return [
            f"{work} on one layer of {self.shape.name}"
            for work in ("FAIR-Calib", "A FAIR-Calib step")
        ]

    def rows(self, setting: Setting) -> list[Row]:
        sizes, shape = sized(self.sizes, setting, "calibration", "probe"), self.shape.cut_to(1)
        length = sizes["calibration"].get("length", 1024)
        with (
            inputs.checkpoint(setting, shape),
            inputs.corpus(setting, shape, inputs.PROBED_ROWS, length),
        ):
            whole, job = self.run(setting, sizes)
            training, probe = job["calibration"], job["probe"]
            epochs, batch = training["epochs"], min(training["batch"], training["samples"])
            fewer = {**sizes["calibration"], "epochs": epochs // 3}
            part, _ = self.run(setting, sizes | {"calibration": fewer})
        steps = (epochs - epochs // 3) * training["samples"] / batch
        step = Result("quantd", whole.per_unit_beyond(part, steps) if steps else None, "")
        work = (
            f"{self.works[0]}: {text_used(job, 'calibration')}, {epochs} epochs, after probing "
            f"{probe['samples']} prompts with {probe['window']} masks in {probe['steps']} steps"
        )
        step_work = f"{self.works[1]}, {batch} x {length} tokens"
        return [
            timed_row(setting, work, "s", [Result("quantd", whole)]),
            timed_row(
                setting, step_work, "ms", [step], (), training_operations(shape, batch, length)
            ),
        ]

    def run(self, setting: Setting, sizes: Sizes) -> tuple[Cost, jobs.Job]:
        cost, job = jobs.run(
            setting,
            checkpoint=inputs.CHECKPOINT,
            corpus=inputs.CORPUS,
            method="fair-calib",
            scheme="w4a4",
            evaluation=False,
            **sizes,
        )
        jobs.discard(setting.daemon, job)
        return cost, job
