// Numbers for people.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });

export const count = (n) => WHOLE.format(n);
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const compact = (n) => COMPACT.format(n);
export const bytes = (n) => (n < 2 ** 30 ? `${rate(n / 2 ** 20)} MiB` : `${(n / 2 ** 30).toFixed(1)} GiB`);
export const rate = (n) => (n >= 100 || n === 0 ? count(n) : n.toFixed(1));
export const percent = (p, digits = 0) => `${(100 * p).toFixed(digits)}%`;
export const duration = (ms) => (ms < 1000 ? `${count(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
