/** Tokens for each layer and expert. Chart.js has no such chart. */
import { faint, h } from "./dom.js";
import { number } from "./format.js";
import { colourOf, framed, themed } from "./plot.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM] = [1100, 500, 76, 64];

/**
 * Writes up to about a dozen labels along an axis.
 * @param {number} count
 * @param {(index: number) => void} write
 */
function label(count, write) {
  for (let index = 0; index < count; index += Math.ceil(count / 11)) write(index);
}

/** @param {NonNullable<Diagnostics["experts"]>} layers */
export function heatMap(layers) {
  const canvas = h("canvas", { class: "heat", width: WIDTH, height: HEIGHT });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const experts = layers[0].tokens.length;
  const most = Math.max(1, ...layers.map(({ tokens }) => Math.max(...tokens)));
  const [wide, high] = [(WIDTH - LEFT) / experts, (HEIGHT - BOTTOM) / layers.length];
  const [some, none] = [colourOf(0), themed("bad")];
  pen.fillStyle = themed("card");
  pen.fillRect(0, 0, WIDTH, HEIGHT);
  for (const [row, { tokens }] of layers.entries())
    for (const [expert, count] of tokens.entries()) {
      pen.fillStyle = count ? some : none;
      pen.globalAlpha = count ? 0.08 + (0.92 * count) / most : 1;
      pen.fillRect(LEFT + expert * wide, row * high, wide - 1, high - 1);
    }
  Object.assign(pen, {
    globalAlpha: 1,
    fillStyle: themed("faint"),
    font: "23px sans-serif",
    textAlign: "center",
    textBaseline: "middle",
  });
  label(layers.length, (row) =>
    pen.fillText(`${layers[row].layer}`, LEFT - 22, Math.max((row + 0.5) * high, 12)),
  );
  label(experts, (expert) =>
    pen.fillText(`${expert}`, LEFT + (expert + 0.5) * wide, HEIGHT - BOTTOM + 18),
  );
  pen.fillText("expert", (WIDTH + LEFT) / 2, HEIGHT - 14);
  pen.rotate(-Math.PI / 2);
  pen.fillText("layer", (BOTTOM - HEIGHT) / 2, 14);

  const readout = faint(`The strongest colour is ${number(most)} tokens.`);
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const zoom = WIDTH / canvas.clientWidth;
    const expert = Math.floor((offsetX * zoom - LEFT) / wide);
    const row = layers[Math.floor((offsetY * zoom) / high)];
    if (row?.tokens[expert] !== undefined)
      readout.textContent = `Layer ${row.layer}, expert ${expert}: ${number(row.tokens[expert])} tokens.`;
  });
  const rows = () => [
    ["layer", "expert", "tokens"],
    ...layers.flatMap(({ layer, tokens }) => tokens.map((count, expert) => [layer, expert, count])),
  ];
  const reading =
    "A pale expert was calibrated on few tokens, and a red one on none, so its rounding is the least certain.";
  return framed("Tokens per expert", reading, canvas, rows, [canvas, readout]);
}
