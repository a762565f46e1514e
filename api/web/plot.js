/** Pictures, each with a sentence on how to read it, and its data and image to download. */
import { box, faint, h } from "./dom.js";
import { number } from "./format.js";
import { csvButton, imageButton } from "./save.js";

/** @param {string} name of a variable in style.css */
export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** @param {number} index */
export function colourOf(index) {
  const colours = themed("series").split(" ");
  return colours[index % colours.length];
}

/**
 * @param {string} title
 * @param {string} reading
 * @param {HTMLCanvasElement} canvas
 * @param {() => Cell[][]} rows
 * @param {Child} picture which holds the canvas
 */
export function framed(title, reading, canvas, rows, picture) {
  canvas.setAttribute("role", "img");
  canvas.ariaLabel = `${title}. Its numbers are in the CSV.`;
  const heading = box(
    "row",
    h("h3", { class: "grow" }, title),
    csvButton(title, rows),
    imageButton(title, canvas),
  );
  return h("figure", { class: "card" }, h("figcaption", {}, heading, faint(reading)), picture);
}

/**
 * On a log axis, only 1, 2 and 5 times a power of ten get a label.
 * @param {number} value
 */
const isRound = (value) => /^[125]e/.test(Number(value.toPrecision(6)).toExponential());

/**
 * @param {Axis} axis
 * @param {object} more
 */
function scaleOf(axis, more) {
  const color = themed("faint");
  /**
   * The end of the data is a tick too, whose label would run into its neighbour's.
   * @param {number} value
   * @param {number} index
   * @param {{value: number}[]} ticks
   */
  function callback(value, index, ticks) {
    const crowded =
      index > 1 && value - ticks[index - 1].value < 0.99 * (ticks[1].value - ticks[0].value);
    return (axis.log ? isRound(value) : !crowded) ? number(value, 4) : null;
  }
  return {
    type: axis.log ? "logarithmic" : "linear",
    title: { display: true, text: axis.label, color },
    ticks: { color, callback, precision: axis.whole ? 0 : undefined, maxRotation: 0 },
    grid: { color: themed("line"), borderColor: themed("line"), offset: false },
    ...more,
  };
}

/**
 * @param {Series} series
 * @param {number} index
 * @param {boolean} log which has no place for 0
 */
function datasetOf(series, index, log) {
  const colour = series.colour ?? colourOf(index);
  const data = series.points.flatMap(([x, y]) =>
    typeof y === "number" && (!log || y > 0) ? [{ x, y }] : [],
  );
  return {
    type: series.kind === "bars" ? "bar" : "line",
    label: series.name,
    data,
    showLine: series.kind !== "dots",
    borderColor: colour,
    backgroundColor: colour,
    borderWidth: series.kind === "bars" ? 0 : 2,
    borderDash: series.kind === "dashed" ? [5, 4] : [],
    pointRadius: series.kind === "dots" ? 5 : data.length > 12 ? 0 : 2.5,
    order: series.kind === "dots" ? 0 : 1,
    clip: 8,
  };
}

/** A saved image would otherwise be transparent. */
const background = {
  id: "background",
  /** @param {{ctx: CanvasRenderingContext2D, width: number, height: number}} chart */
  beforeDraw({ ctx, width, height }) {
    ctx.save();
    ctx.fillStyle = themed("card");
    ctx.fillRect(0, 0, width, height);
    ctx.restore();
  },
};

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Plot} spec
 */
function draw(canvas, { x, y, series, legend = series.length > 1 }) {
  const dotted = series.every((each) => each.kind === "dots");
  const barred = series.some((each) => each.kind === "bars");
  new Chart(canvas, {
    data: { datasets: series.map((each, index) => datasetOf(each, index, y.log ?? false)) },
    plugins: [background],
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", intersect: false },
      scales: {
        x: scaleOf(x, dotted ? { grace: "10%" } : { bounds: "data", offset: barred }),
        y: scaleOf(y, { beginAtZero: !y.log && !y.free }),
      },
      plugins: {
        legend: {
          display: legend,
          labels: { color: themed("text"), usePointStyle: true, boxWidth: 8, boxHeight: 8 },
        },
      },
    },
  });
}

/**
 * A chart is drawn only as it nears the screen, so that a long page opens at once.
 * @param {Plot} spec
 */
export function plot(spec) {
  const canvas = h("canvas");
  const watcher = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      for (const chart of Object.values(Chart.instances))
        if (!chart.canvas.isConnected) chart.destroy();
      draw(canvas, spec);
    },
    { rootMargin: "400px" },
  );
  watcher.observe(canvas);
  const rows = () => [
    ["series", spec.x.label, spec.y.label],
    ...spec.series.flatMap(({ name, points }) => points.map((point) => [name, ...point])),
  ];
  return framed(spec.title, spec.reading, canvas, rows, box("plot", canvas));
}

/**
 * @param {(number | null | undefined)[]} values
 * @param {number[]} [places] by default 0, 1, 2...
 * @returns {Series["points"]}
 */
export const pointsOf = (values, places) =>
  values.map((value, index) => [places?.[index] ?? index, value]);
