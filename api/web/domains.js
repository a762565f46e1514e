/** KL by kind of built-in text. */
import { box, faint, h, table } from "./dom.js";
import { number } from "./format.js";
import { csvButton } from "./save.js";

const TITLE = "KL by kind of text";

/**
 * One that is not finite is the worst.
 * @param {Domain[]} [domains]
 */
export const worstFirst = (domains = []) =>
  [...domains].sort((a, b) => (b.kl ?? Number.MAX_VALUE) - (a.kl ?? Number.MAX_VALUE));

/** @param {Domain[] | undefined} domains */
export function domainTable(domains) {
  if (!domains) return null;
  const sorted = worstFirst(domains);
  const data = () => [
    ["kind", "tokens", "kl", "low", "high", "reference_kl"],
    ...sorted.map((each) => [
      each.name,
      each.tokens,
      each.kl,
      ...each.kl_interval,
      each.reference_kl,
    ]),
  ];
  const cells = sorted.map(({ name, tokens, kl, kl_interval, reference_kl }) => [
    name,
    h("b", {}, kl === null ? "not finite" : number(kl)),
    kl_interval.map((end) => number(end, 2)).join(" to "),
    number(reference_kl),
    number(tokens),
  ]);
  return box(
    "card",
    box("row", h("h3", { class: "grow" }, TITLE), csvButton(TITLE, data)),
    faint(
      "On model-written text that nothing is calibrated on, from worst to best: a kind that is no better than plain rounding was neglected by the calibration text.",
    ),
    table(["Kind", "KL", "95% interval", "Plain rounding", "Tokens"], cells),
  );
}
