// A time chart in SVG, with axes, and values under the pointer or the arrow keys.

import { h, patch, svg } from "./dom.js";
import * as format from "./format.js";

const HEIGHT = 176;
const [TOP, RIGHT, BOTTOM, LEFT] = [10, 8, 24, 54];
const TIME_STEPS = [10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400, 172_800];

/** Round values that enclose low and high, in at most five steps. */
function ticks(low, high, least) {
  const rough = (high - low) / 4 || least;
  const power = 10 ** Math.floor(Math.log10(rough));
  const fits = (size) => size >= rough && (least < 1 || Number.isInteger(size));
  const size = [1, 2, 2.5, 5, 10].map((n) => n * power).find(fits) ?? least;
  const [first, last] = [Math.floor(low / size), Math.max(1, Math.ceil(high / size))];
  return Array.from({ length: last - first + 1 }, (_, n) => (first + n) * size);
}

function timeTicks(start, end, most) {
  const step = 1000 * (TIME_STEPS.find((seconds) => (end - start) / seconds / 1000 <= most) ?? TIME_STEPS.at(-1));
  const zone = new Date(end).getTimezoneOffset() * 60_000;
  const label = step >= 864e5 ? format.day : step < 60_000 ? format.clock : format.minute;
  const found = [];
  for (let at = Math.ceil((start - zone) / step) * step + zone; at <= end; at += step) found.push([at, label(at)]);
  return found;
}

/** The stretches of a series that have values, as lists of points. */
function runs(values, x, y) {
  const found = [[]];
  values.forEach((value, at) => (value == null ? found.push([]) : found.at(-1).push([x(at), y(value)])));
  return found.filter((run) => run.length);
}

function line({ values, tone, fill }, x, y) {
  const stretches = runs(values, x, y);
  const trace = (run) => `M${run.join("L")}`;
  const area = (run) => `${trace(run)}V${y(0)}H${run[0][0]}Z`;
  return svg(
    "g",
    { class: tone },
    fill && svg("path.area", { d: stretches.map(area).join("") }),
    svg("path.line", { d: stretches.filter((run) => run.length > 1).map(trace).join("") }),
    svg("path.lone", { d: stretches.filter((run) => run.length === 1).map((run) => `${trace(run)}h0`).join("") }),
  );
}

function bars(series, x, y, slot) {
  const width = slot > 4 ? Math.min(slot * 0.7, 30) : slot;
  const floor = series[0].values.map(() => 0);
  return series.map(({ values, tone }) => {
    const bar = (value, at) => (value ? `M${x(at) - width / 2},${y(floor[at])}V${y((floor[at] += value))}h${width}V${y(floor[at] - value)}Z` : "");
    return svg("path.bars", { class: tone, d: values.map(bar).join("") });
  });
}

class Chart extends HTMLElement {
  #spec;
  #at = null;
  #resizes = new ResizeObserver(() => this.#draw());

  set spec(spec) {
    this.#spec = spec;
    this.#draw();
  }

  constructor() {
    super();
    const point = ({ clientX }) => {
      const across = (clientX - this.getBoundingClientRect().left - LEFT) / (this.clientWidth - LEFT - RIGHT);
      this.#show(Math.floor(across * this.#spec.times.length));
    };
    this.addEventListener("pointermove", point);
    this.addEventListener("pointerdown", point);
    this.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#show(null));
    this.addEventListener("focus", () => this.#show(this.#at ?? Infinity));
    this.addEventListener("blur", () => this.#show(null));
    this.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!move) return;
      event.preventDefault();
      this.#show((this.#at ?? this.#spec.times.length) + move);
    });
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #show(at) {
    this.#at = at === null ? null : Math.max(0, Math.min(this.#spec.times.length - 1, at));
    this.#draw();
  }

  #draw() {
    const width = this.clientWidth;
    if (!width) return;
    const { times, step, series, stacked, write, axis = write, least = 1, most = 0 } = this.#spec;
    const totals = times.map((_, at) => series.reduce((sum, one) => sum + one.values[at], 0));
    const all = stacked ? totals : series.flatMap((one) => one.values);
    const levels = ticks(Math.min(0, ...all), Math.max(most, ...all), least);
    const slot = (width - LEFT - RIGHT) / times.length;
    const x = (at) => LEFT + (at + 0.5) * slot;
    const y = (value) => HEIGHT - BOTTOM - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (HEIGHT - TOP - BOTTOM);
    const level = (value) => [
      svg("path.grid", { class: value ? null : "zero", d: `M${LEFT},${Math.round(y(value)) + 0.5}H${width - RIGHT}` }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, axis(value)),
    ];
    const moments = timeTicks(times[0], times.at(-1), Math.max(2, (width - LEFT) / 84))
      .map(([time, label]) => [x((time - times[0]) / step), label])
      .filter(([across]) => across < width - 22)
      .map(([across, label]) => svg("text", { x: across, y: HEIGHT - 5, "text-anchor": "middle" }, label));
    const at = this.#at < times.length ? this.#at : null;
    const marked = at === null || stacked ? [] : series.filter((one) => one.values[at] != null);
    const picture = svg(
      "svg",
      { width, height: HEIGHT, "aria-hidden": true },
      svg("g", levels.map(level)),
      svg("g", moments),
      at !== null && svg("path.cursor", { d: `M${x(at)},${TOP}V${HEIGHT - BOTTOM}` }),
      svg("g", stacked ? bars(series, x, y, slot) : series.map((one) => line(one, x, y)).reverse()),
      marked.map((one) => svg("circle.mark", { class: one.tone, cx: x(at), cy: y(one.values[at]), r: 3.5 })),
    );
    const tip =
      at !== null &&
      h(
        ".tip",
        { class: x(at) > width / 2 ? "before" : null, vars: { x: `${x(at)}px` } },
        h("time", format.dateTime(times[at])),
        series.map((one) => h("div", h("span.dot", { class: one.tone }, one.name), h("b", write(one.values[at])))),
      );
    patch(this, picture, h("div", { "aria-live": this.matches(":focus-visible") ? "polite" : "off" }, tip));
  }
}
customElements.define("time-chart", Chart);

/**
 * `times` are `step` milliseconds apart; `series` are {name, tone, values, fill}. `write` formats a value.
 * `least` is the smallest step of the axis where there is no data, and 1 keeps it to whole numbers.
 */
export const chart = (label, spec) =>
  h("time-chart", { spec, tabindex: 0, role: "group", "aria-label": `${label}. The arrow keys read its values.` });

export const legend = (series) => h(".legend", series.map(({ name, tone }) => h("span.dot", { class: tone }, name)));
