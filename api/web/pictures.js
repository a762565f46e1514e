/** The diagnostics as plots. Each takes one artifact's, or several to lay over each other. */
import { heatMap } from "./heatmap.js";
import { colourOf, plot, pointsOf, themed } from "./plot.js";

/** @typedef {{name: string, found: Diagnostics}[]} Runs */

/**
 * One series for each run that has the data.
 * @param {Runs} runs
 * @param {(found: Diagnostics) => Series["points"] | undefined} pick
 * @param {Series["kind"]} [kind]
 * @returns {Series[]}
 */
const seriesOf = (runs, pick, kind) =>
  runs.flatMap(({ name, found }, index) => {
    const points = pick(found);
    return points?.some(([, y]) => typeof y === "number")
      ? [{ name, points, kind, colour: colourOf(index) }]
      : [];
  });

/**
 * A grey line to judge the others by.
 * @param {string} name
 * @param {Series["points"] | undefined} points
 * @returns {Series[]}
 */
const yardstick = (name, points) =>
  points ? [{ name, points, kind: "dashed", colour: themed("faint") }] : [];

/** @param {Runs} runs */
function stabilityLag(runs) {
  const first = runs[0].found.stability_lag;
  const own = seriesOf(
    runs,
    ({ stability_lag: part }) => part?.quantized && pointsOf(part.quantized, part.lag),
  );
  return (
    first &&
    plot({
      title: "Stability lag",
      reading:
        "The share of tokens that the model still doubted so many steps after writing them: a curve above the teacher's means shakier commits.",
      x: { label: "steps after the commit", whole: true },
      y: { label: "share with at least this lag", log: true },
      series: [...yardstick("teacher", pointsOf(first.teacher, first.lag)), ...own],
    })
  );
}

/** @param {Runs} runs */
function flips(runs) {
  const plain = runs.length === 1 ? runs[0].found.reference?.flips : undefined;
  const series = seriesOf(
    runs,
    (found) => found.flips && pointsOf(found.flips.per_sequence),
    "bars",
  );
  /** @type {Series[]} */
  const dots = plain
    ? [
        {
          name: "plain rounding",
          points: pointsOf(plain.per_sequence),
          kind: "dots",
          colour: themed("faint"),
        },
      ]
    : [];
  return (
    series.length > 0 &&
    plot({
      title: "Flips per sequence",
      reading:
        "How often the artifact would have written another token than the teacher, from the same state: lower is better.",
      x: { label: "prompt", whole: true },
      y: { label: "flips", whole: true },
      series: [...series, ...dots],
    })
  );
}

/** @param {Runs} runs */
function drift(runs) {
  const series = seriesOf(runs, ({ mse_prob: part }) => part && pointsOf(part.mean, part.step));
  const part = runs[0].found.mse_prob;
  if (part && runs.length === 1) {
    const steps = [...new Set(part.first_flip)].flatMap((step) => step ?? []);
    series.push({
      name: "a prompt's first flip",
      kind: "dots",
      colour: themed("bad"),
      points: pointsOf(
        steps.map((step) => part.mean[step]),
        steps,
      ),
    });
  }
  return (
    series.length > 0 &&
    plot({
      title: "Drift while decoding (mse_prob)",
      reading:
        "The distance between the two models' predictions as each decodes alone: a climb after the first flips shows errors feeding on each other.",
      x: { label: part?.unit ?? "step", whole: true },
      y: { label: "mean squared distance" },
      series,
    })
  );
}

/** @param {Runs} runs */
function divergence(runs) {
  const plain = runs.length === 1 ? runs[0].found.reference?.perplexity : undefined;
  /** @param {Diagnostics["perplexity"]} part */
  const sorted = (part) => part && pointsOf([...part.kl_per_sample].sort((a, b) => a - b));
  const series = seriesOf(runs, (found) => sorted(found.perplexity));
  return (
    series.length > 0 &&
    plot({
      title: "KL per sample",
      reading:
        "How far predictions moved from the teacher's on held-out text: a steep right end means that a few texts suffer most.",
      x: { label: "sample, from best to worst", whole: true },
      y: { label: "KL, in nats per token" },
      series: [...series, ...yardstick("plain rounding", sorted(plain))],
    })
  );
}

/** @param {Runs} runs */
function layerErrors(runs) {
  const series = seriesOf(runs, ({ layers }) => layers?.map(({ layer, error }) => [layer, error]));
  if (series.length === 0) return null;
  const own = runs.length === 1 ? runs[0].found.layers : undefined;
  if (own) series[0].name = "with all earlier layers' errors";
  return plot({
    title: "Error per layer",
    reading:
      "Each layer's output against the teacher's: a jump marks a layer that quantizes badly.",
    x: { label: "layer", whole: true },
    y: { label: "relative squared error" },
    series: [
      ...series,
      ...yardstick(
        "its own",
        own?.map(({ layer, own_error }) => [layer, own_error]),
      ),
    ],
  });
}

/** @param {Diagnostics} found */
const prior = ({ prior: part }) =>
  part &&
  plot({
    title: "Position prior",
    reading:
      "How much each position counted in calibration: the sum of how early it commits and how sure the teacher is while it is masked.",
    x: { label: "position in the window", whole: true },
    y: { label: "weight" },
    series: [
      { name: "prior", points: pointsOf(part.weights) },
      { name: "frontier term", points: pointsOf(part.frontier), kind: "dashed" },
      { name: "reliability term", points: pointsOf(part.reliability), kind: "dashed" },
    ],
  });

/** @param {Diagnostics} found */
function losses({ layers = [] }) {
  const series = layers.flatMap(({ layer, loss }, index) => {
    const colour = `hsl(${215 + (170 * index) / Math.max(layers.length - 1, 1)} 70% 55%)`;
    const shares = loss && [loss.start, ...loss.curve].map((value) => value / loss.start);
    return shares ? [{ name: `layer ${layer}`, points: pointsOf(shares), colour }] : [];
  });
  return (
    series.length > 0 &&
    plot({
      title: "Training loss per block",
      reading:
        "One line a block, from blue (first) to orange (last): lines that are still falling at the end would gain from more epochs.",
      x: { label: "epoch", whole: true },
      y: { label: "loss over the first loss", free: true },
      series,
      legend: series.length <= 8,
    })
  );
}

/** @param {Diagnostics} found */
const routing = ({ experts = [] }) =>
  experts.some((layer) => typeof layer.routing_divergence === "number") &&
  plot({
    title: "Routing divergence",
    reading:
      "How differently the layers that share a pool use its experts: the higher it is, the more pooling their statistics matters.",
    x: { label: "layer", whole: true },
    y: { label: "Jensen-Shannon, in bits" },
    series: [
      {
        name: "divergence",
        kind: "bars",
        points: experts.map((each) => [each.layer, each.routing_divergence]),
      },
    ],
  });

/** @param {Runs} runs */
export const sharedPictures = (runs) =>
  [stabilityLag, flips, drift, divergence, layerErrors].map((draw) => draw(runs));

/** @param {Diagnostics} found */
export const pictures = (found) => [
  ...sharedPictures([{ name: "quantized", found }]),
  prior(found),
  losses(found),
  found.experts?.[0] && heatMap(found.experts),
  routing(found),
];
