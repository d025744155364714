// Numbers and times in words.

export const percent = (p) => `${Math.round(100 * p)}%`;
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
export const ago = (seconds) => `${span(seconds)} ago`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text.trim()).replace(/(?<![.?!])$/, ".");

export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  return whole < 60 || whole >= 600 || whole % 60 === 0 ? span(whole) : `${span(whole)} ${whole % 60} s`;
}
