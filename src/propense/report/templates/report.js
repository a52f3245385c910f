"use strict";

for (const chart of document.querySelectorAll(".chart")) {
  Plotly.newPlot(chart, JSON.parse(chart.dataset.figure));
}

const control = document.getElementById("control");
if (control) {
  const element = (id) => document.getElementById(id);
  const [slider, acting, missing] = ["threshold", "cost-of-acting", "cost-of-missing"].map(element);
  // From acting on no row to acting on all. Users are acted on below the line, and impressions above it.
  const points = JSON.parse(control.dataset.points).map(({ threshold, tp, fp, fn, tn }) =>
    control.dataset.actsBelow === "1"
      ? { threshold, hits: tn, falseAlarms: fn, misses: fp, rest: tp }
      : { threshold, hits: tp, falseAlarms: fp, misses: fn, rest: tn },
  );
  points.sort((one, other) => one.hits + one.falseAlarms - other.hits - other.falseAlarms);
  const wanted = points[0].hits + points[0].misses;
  const rows = wanted + points[0].falseAlarms + points[0].rest;

  const price = (input) => Math.max(Number(input.value) || 0, 0);
  const cost = (point) => price(acting) * (point.hits + point.falseAlarms) + price(missing) * point.misses;
  const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 100 ? 2 : 0 });
  const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(share < 0.1 ? 2 : 1)}%` : "undefined");

  const show = () => {
    const point = points[slider.value];
    const texts = {
      "threshold-shown": percent(point.threshold),
      share: percent((point.hits + point.falseAlarms) / rows),
      hits: count(point.hits),
      "false-alarms": count(point.falseAlarms),
      misses: count(point.misses),
      rest: count(point.rest),
      precision: percent(point.hits / (point.hits + point.falseAlarms)),
      recall: percent(point.hits / wanted),
      cost: count(cost(point)),
      "plain-cost": count(Math.min(cost(points[0]), cost(points.at(-1)))),
    };
    for (const [id, text] of Object.entries(texts)) element(id).textContent = text;
  };
  const showCheapest = () => {
    const costs = points.map(cost);
    slider.value = costs.indexOf(Math.min(...costs));
    show();
  };

  // At first, acting on all costs about as much as acting on none.
  missing.value = Number((rows / Math.max(wanted, 1)).toPrecision(3));
  control.addEventListener("input", show);
  element("cheapest").addEventListener("click", showCheapest);
  showCheapest();
}
