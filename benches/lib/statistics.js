/** @param {number[]} values */
const sorted = (values) => values.toSorted((a, b) => a - b);

/**
 * By nearest rank.
 * @param {number[]} values
 * @param {number} percent
 */
export const percentile = (values, percent) => sorted(values)[Math.ceil((values.length * percent) / 100) - 1];

/** @param {number[]} values */
export function summarize(values) {
  const ordered = sorted(values);
  const middle = (ordered.length - 1) / 2;
  const median = (ordered[Math.floor(middle)] + ordered[Math.ceil(middle)]) / 2;
  return { median, min: ordered[0], max: ordered[ordered.length - 1], values };
}
