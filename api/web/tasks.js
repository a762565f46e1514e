/** Accuracy by task. */
import { box, faint, h, table } from "./dom.js";
import { number, percent } from "./format.js";
import { csvButton } from "./save.js";

const TITLE = "Accuracy by task";

/** @param {Task[] | undefined} tasks */
export function taskTable(tasks) {
  if (!tasks) return null;
  const data = () => [
    ["task", "answers", "quantized", "teacher", "drop low", "drop high"],
    ...tasks.map((each) => [
      each.name,
      each.answers,
      each.quantized,
      each.teacher,
      ...each.drop_interval,
    ]),
  ];
  const cells = tasks.map(({ name, answers, quantized, teacher, drop_interval }) => [
    name,
    h("b", {}, percent(quantized)),
    percent(teacher),
    drop_interval.map(percent).join(" to "),
    number(answers),
  ]);
  return box(
    "card",
    box("row", h("h3", { class: "grow" }, TITLE), csvButton(TITLE, data)),
    faint("A drop is within noise when its 95% interval holds 0."),
    table(["Task", "Accuracy", "Teacher", "Interval of the drop", "Answers"], cells),
  );
}
