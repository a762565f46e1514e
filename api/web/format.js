/** Numbers and names as people read them. */

/**
 * @param {number | null | undefined} value
 * @param {number} [digits]
 */
export function number(value, digits = 3) {
  if (value === null || value === undefined) return "–";
  if (value && Math.abs(value) < 1e-4) return value.toExponential(1);
  const limits =
    Math.abs(value) < 10 ** digits
      ? { maximumSignificantDigits: digits }
      : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", limits);
}

/** @param {number} share */
export const percent = (share) => `${number(100 * share)}%`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${number(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${number(seconds / 3600, 2)} h`;
}

/** @param {number} seconds since 1970 */
export const date = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * One word for a POSIX shell.
 * @param {string} text
 */
export const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;
