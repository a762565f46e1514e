/** Two decodings side by side, step by step. */
import { box, button, card, faint, field, fill, h, table } from "./dom.js";
import { percent } from "./format.js";
import { csvButton } from "./save.js";

/**
 * With its spaces and line breaks visible.
 * @param {string} text
 */
const quoted = (text) => h("code", {}, JSON.stringify(text));

/**
 * @param {Decoded} decoded
 * @param {Flip[]} flips
 * @param {(flip: Flip) => void} explain
 */
function pane(decoded, flips, explain) {
  const longest = Math.max(1, ...decoded.lag);
  const tokens = decoded.text.map((text, position) => {
    const [step, lag] = [decoded.step[position], decoded.lag[position]];
    const token = h(
      "span",
      {
        class: "token",
        title: `Step ${step}, lag ${lag}, probability ${percent(decoded.probability[position])}`,
      },
      text,
    );
    token.style.setProperty("--share", `${lag ? 30 + (70 * lag) / longest : 0}%`);
    return token;
  });
  for (const flip of flips) {
    tokens[flip.position].classList.add("flipped");
    tokens[flip.position].addEventListener("pointerenter", () => explain(flip));
  }
  /** @param {number} step */
  function showStep(step) {
    for (const [position, token] of tokens.entries()) {
      token.classList.toggle("masked", decoded.step[position] > step);
      token.classList.toggle("fresh", decoded.step[position] === step);
    }
  }
  return { element: box("tokens", tokens), showStep };
}

/** @param {Flip} flip */
const sentenceFor = (flip) => [
  `At step ${flip.step} the teacher wrote `,
  quoted(flip.teacher_text),
  ` (${percent(flip.teacher_probability)}). The artifact would have written `,
  quoted(flip.quantized_text),
  ` (${percent(flip.quantized_probability)}).`,
];

/**
 * @param {Flip[]} flips
 * @param {(flip: Flip) => void} visit
 */
function flipTable(flips, visit) {
  if (flips.length === 0)
    return faint("The artifact agreed with every one of the teacher's commits.");
  const headings = [
    "Step",
    "Teacher's token",
    "Its probability",
    "Artifact's token",
    "Its probability",
    "Artifact's for the teacher's",
  ];
  return table(
    headings,
    flips.map((flip) => [
      button(`step ${flip.step}`, () => visit(flip), "quiet"),
      quoted(flip.teacher_text),
      percent(flip.teacher_probability),
      quoted(flip.quantized_text),
      percent(flip.quantized_probability),
      percent(flip.quantized_probability_of_teacher),
    ]),
  );
}

/** @param {NonNullable<Diagnostics["trajectories"]>[0]} trajectory */
const rowsOf = (trajectory) => [
  ["prompt", "model", "position", "text", "step", "lag", "probability"],
  .../** @type {const} */ (["teacher", "quantized"]).flatMap((model) => {
    const { text, step, lag, probability } = trajectory[model];
    return text.map((token, at) => [
      trajectory.prompt,
      model,
      at,
      token,
      step[at],
      lag[at],
      probability[at],
    ]);
  }),
];

/**
 * @param {NonNullable<Diagnostics["trajectories"]>[0]} trajectory
 * @param {Flip[]} flips
 */
export function replay(trajectory, flips) {
  const last = Math.max(...trajectory.teacher.step, ...trajectory.quantized.step);
  const note = faint(flips.length > 0 && "Point at an underlined token to see both candidates.");
  /** @param {Flip} flip */
  const explain = (flip) => fill(note, sentenceFor(flip));
  const panes = [pane(trajectory.teacher, flips, explain), pane(trajectory.quantized, [], explain)];
  const slider = h("input", { type: "range", min: 0, max: last, value: last, input: move });
  const control = field("Step", slider);
  control.classList.add("grow");

  function move() {
    fill(control.children[0], `Step ${slider.value} of ${last}`);
    for (const each of panes) each.showStep(slider.valueAsNumber);
  }

  /** @param {Flip} flip */
  function visit(flip) {
    slider.valueAsNumber = flip.step;
    slider.focus();
    move();
    explain(flip);
  }

  move();
  return [
    box(
      "card",
      h("pre", {}, trajectory.prompt),
      box(
        "row",
        control,
        csvButton("Decoding", () => rowsOf(trajectory)),
      ),
      faint(
        "Grey is still masked, and bold was written at this step. The deeper the amber, the longer the model doubted that token. Red underlines a commit that the artifact would have flipped.",
      ),
    ),
    box("grid", card("Teacher", panes[0].element, note), card("Artifact", panes[1].element)),
    card(
      "Flipped commits",
      flipTable(
        [...flips].sort((a, b) => a.step - b.step),
        visit,
      ),
    ),
  ];
}
