// Keeping part of a page up to date.

import { events } from "./api.js";
import { h, patch } from "./dom.js";
import { button, card, empty, notice } from "./ui.js";

/**
 * Run `job` now, then `seconds` after each run, and after any change made here; never while the tab is hidden.
 * `job` gets a function that says whether its result is still wanted. Returns a function that runs it at once.
 */
export function poll(signal, seconds, job, isHeld = () => false) {
  let timer;
  let latest = 0;
  const wait = () => {
    if (seconds && !signal.aborted) timer = setTimeout(tick, seconds * 1000);
  };
  const tick = () => document.hidden || (isHeld() ? wait() : run());
  async function run() {
    clearTimeout(timer);
    const turn = ++latest;
    try {
      await job(() => turn === latest && !signal.aborted);
    } finally {
      if (turn === latest) wait();
    }
  }
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  events.addEventListener("changed", run, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  run();
  return run;
}

/** A region that shows `render(await load())`. After a failure it keeps what it had, and says so. */
export function live(signal, seconds, load, render, isHeld) {
  const node = h(".stack", h(".skeleton", { role: "status", "aria-label": "Loading" }, h("i"), h("i")));
  let last;
  async function job(isWanted) {
    const [data, error] = await load().then((data) => [data], (error) => [last, error]);
    if (!isWanted()) return;
    last = data;
    if (data !== undefined) {
      patch(node, error && notice("warn", "This is out of date.", error.message), render(data));
    } else {
      const title = error.status === 404 ? "Not found" : "This could not be loaded";
      patch(node, card({}, empty("alert", title, error.message, button("Try again", node.refresh))));
    }
  }
  node.refresh = poll(signal, seconds, job, isHeld);
  return node;
}
