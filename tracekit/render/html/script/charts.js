// Line charts, drawn by uPlot. A chart has one or two lines; the earlier of two is dashed.

function drawChart(box, { x, y, lines, peak }) {
  const colour = (name) => () => getComputedStyle(box).getPropertyValue(name).trim();
  const formats = { duration, size, step: (number) => fixed(number, 0) };
  const value = (format) => (_, at) => (at == null ? "-" : formats[format](at));
  const ticks = { size: Array.from({ length: 50 }, (_, power) => 2 ** power) };
  const axis = (format, more) => ({
    stroke: colour("--muted"),
    grid: { stroke: colour("--line"), width: 1 },
    ticks: { show: false },
    values: (_, splits) =>
      splits.map((at) => (format === "step" && at % 1 ? "" : formats[format](at))),
    ...(ticks[format] && { incrs: ticks[format] }),
    ...more,
  });
  const series = lines.map(({ label }, index) => {
    const last = index === lines.length - 1;
    return {
      label,
      stroke: colour(last ? "--accent" : "--muted"),
      fill: last && y === "size" ? () => `${colour("--accent")()}22` : undefined,
      dash: last ? undefined : [5, 3],
      width: 1.5,
      spanGaps: true,
      points: { show: false },
      paths: y === "size" ? uPlot.paths.stepped({ align: 1 }) : undefined,
      value: value(y),
    };
  });

  function markPeak(plot) {
    if (!peak || peak[0] < plot.scales.x.min || peak[0] > plot.scales.x.max) return;
    const [left, top] = [plot.valToPos(peak[0], "x", true), plot.valToPos(peak[1], "y", true)];
    const { ctx: pen, bbox } = plot;
    const ratio = devicePixelRatio;
    pen.save();
    pen.fillStyle = colour("--text")();
    pen.beginPath();
    pen.arc(left, top, 3.5 * ratio, 0, 2 * Math.PI);
    pen.fill();
    pen.textAlign = left > bbox.left + bbox.width / 2 ? "right" : "left";
    pen.textBaseline = "bottom";
    pen.fillText(`peak ${size(peak[1])}`, left, top - 6 * ratio);
    pen.restore();
  }

  const extent = () => ({ width: box.clientWidth, height: 220 });
  const options = {
    ...extent(),
    scales: { x: { time: false }, y: { range: (_, low, high) => [0, 1.15 * high || 1] } },
    axes: [axis(x, { space: 90, size: 28 }), axis(y, { size: 72 })],
    series: [{ label: x === "step" ? "step" : "time", value: value(x) }, ...series],
    cursor: { y: false },
    hooks: { draw: [markPeak] },
  };
  const plot = new uPlot(options, uPlot.join(lines.map((line) => [line.x, line.y])), box);
  new ResizeObserver(() => plot.setSize(extent())).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
}
