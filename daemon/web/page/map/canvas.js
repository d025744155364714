// Small helpers for drawing on a canvas.

export const isStill = matchMedia("(prefers-reduced-motion: reduce)");
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

// An empty context that takes CSS pixels.
export function blank(canvas) {
  const ratio = Math.min(devicePixelRatio, 2), context = canvas.getContext("2d");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * ratio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.reset();
  context.scale(ratio, ratio);
  context.lineCap = context.lineJoin = "round";
  return context;
}

export function line(context, points) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.stroke();
}

export function disc(context, [x, y], radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

// The ground that a circle sweeps as it moves and grows. Every part winds one way, so overlaps are filled only once.
export function sweep(circles) {
  const shape = new Path2D();
  circles.forEach(([[x, y], radius], n) => {
    shape.moveTo(x + radius, y);
    shape.arc(x, y, radius, 0, 2 * Math.PI);
    const [[x0, y0], radius0] = circles[Math.max(n - 1, 0)], length = distance([x0, y0], [x, y]);
    if (!length) return;
    const [across, down] = [(y0 - y) / length, (x - x0) / length];
    shape.moveTo(x0 + across * radius0, y0 + down * radius0);
    shape.lineTo(x0 - across * radius0, y0 - down * radius0);
    shape.lineTo(x - across * radius, y - down * radius);
    shape.lineTo(x + across * radius, y + down * radius);
  });
  return shape;
}
