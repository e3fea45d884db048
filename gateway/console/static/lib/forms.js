// Forms over a document. A field changes only its own place in it, so whatever has no field is kept.

import { admin, parseExactly, path, put } from "./api.js";
import { h, newId } from "./dom.js";
import { button, confirm, copyable, dialog, notice, options, segmented, toast } from "./ui.js";

const steps = (place) => place.match(/[^.[\]]+/g);
const read = (draft, place) => steps(place).reduce((inner, step) => inner?.[step], draft);

function write(object, [step, ...rest], value) {
  if (!rest.length) {
    if (value === undefined) delete object[step];
    else object[step] = value;
    return;
  }
  write((object[step] ??= {}), rest, value);
  if (!Array.isArray(object) && !Object.keys(object[step]).length) delete object[step];
}

// What is not a number goes as it was typed, for the API to judge. Money stays text, to keep its digits.
const PARSE = {
  number: (text) => (/^-?\d+(\.\d+)?$/.test(text) ? Number(text) : text),
  list: (text) => text.split(",").map((item) => item.trim()).filter(Boolean),
  day: (text) => `${text}T00:00:00Z`,
};
const INPUT = { secret: "password", day: "date", check: "checkbox" };

/** `fields(form)` lays out the fields. */
export class Form {
  constructor(draft, fields) {
    Object.assign(this, { draft, fields, node: h(".fields"), alert: h("div", { role: "alert" }) });
    this.draw();
  }

  draw() {
    this.places = new Map();
    this.node.replaceChildren(...[this.fields(this)].flat(Infinity).filter(Boolean));
  }

  /** `kind` is text, money, number, list, secret, day or check; `choices` makes it a menu. */
  field(place, label, { kind, choices, suggest, hint, size = 6, fallback, changed, ...props } = {}) {
    const id = newId();
    const value = read(this.draft, place) ?? fallback;
    const oninput = () => {
      const text = control.value.trim();
      const typed = text ? (PARSE[kind]?.(text) ?? text) : undefined;
      write(this.draft, steps(place), kind === "check" ? control.checked : typed);
      changed?.();
    };
    const shared = { id, oninput, "aria-describedby": `${id}-note`, ...props };
    const control = choices
      ? h("select", { value, ...shared }, options(choices))
      : h("input", {
          type: INPUT[kind] ?? "text",
          autocomplete: kind === "secret" ? "new-password" : "off",
          spellcheck: "false",
          list: suggest && `${id}-list`,
          ...(kind === "check" ? { checked: Boolean(value) } : { value: [value ?? []].flat().join(", ") }),
          ...shared,
        });
    const note = h("p.hint", { id: `${id}-note` }, hint);
    this.places.set(place, { control, note, hint });
    const list = suggest && h("datalist", { id: `${id}-list` }, options(suggest));
    return h(".field", { class: kind, vars: { size } }, h("label", { for: id }, label), control, list, note);
  }

  /** A list of like things, each laid out by `item(its place)`. */
  rows(place, title, noun, fresh, item) {
    const items = [read(this.draft, place) ?? []].flat();
    const change = (next, focus) => {
      write(this.draft, steps(place), next.length ? next : undefined);
      this.draw();
      const found = [...this.places].find(([at]) => at.startsWith(`${place}[${focus}]`));
      (found?.[1].control ?? this.node.querySelector(`[data-add="${place}"]`)).focus();
    };
    if (items.length) write(this.draft, steps(place), items);
    const row = (_, at) => {
      const name = `${noun} ${at + 1}`;
      const remove = () => change(items.toSpliced(at, 1), -1);
      const cross = button("", remove, { kind: "ghost small", picture: "close", name: `Remove ${name}` });
      return h(".row", { role: "group", "aria-label": name }, h(".fields", item(`${place}[${at}]`)), cross);
    };
    const add = () => change([...items, fresh(items)], items.length);
    const more = button(`Add ${noun}`, add, { kind: "small", picture: "plus", "data-add": place });
    return h("fieldset", h("legend", title), items.map(row), more);
  }

  /** Put each of an error's problems at its field, and the rest above the buttons. */
  report(error) {
    for (const { control, note, hint } of this.places.values()) {
      control.ariaInvalid = null;
      note.textContent = hint ?? "";
    }
    const rest = error && !error.problems?.length ? [error.message] : [];
    for (const { param, message } of error?.problems ?? []) {
      const text = message.replace(`${param}: `, "");
      const found = this.places.get(param) ?? this.places.get(param.replace(/\[\d+\]$/, ""));
      if (found?.control.isConnected) {
        found.control.ariaInvalid = true;
        found.note.textContent = text[0].toUpperCase() + text.slice(1);
      } else rest.push(param ? `${param}: ${text}` : text);
    }
    this.alert.replaceChildren(...rest.map((text) => notice("bad", "", text)));
    this.node.querySelector("[aria-invalid]")?.focus();
    if (rest.length) this.alert.scrollIntoView({ block: "nearest" });
  }

  /** A form element that runs `save` when it is submitted, one at a time, and reports its failure. */
  element(save, ...children) {
    const onsubmit = async (event) => {
      event.preventDefault();
      if (node.ariaBusy) return;
      node.ariaBusy = true;
      this.report(null);
      await save(this.draft).catch((error) => this.report(error));
      node.ariaBusy = null;
    };
    const node = h("form", { novalidate: true, onsubmit }, children);
    return node;
  }
}

export const submit = (text) => h("button.button.primary", { type: "submit" }, text);
export const group = (title, ...fields) => h("fieldset", h("legend", title), h(".fields", fields));

/** A dialog that edits `draft` as a form or as JSON. */
export function editor({ title, intro, draft, fields, save, verb = "Save" }) {
  const form = new Form(draft, fields);
  const text = h("textarea.code", { "aria-label": "JSON", rows: 18, spellcheck: "false" });
  const view = h("div", form.node);
  function readText() {
    if (!text.isConnected) return;
    const parsed = parseExactly(text.value);
    if (parsed?.constructor !== Object) throw new Error("The JSON should be an object.");
    form.draft = parsed;
  }
  function switchTo(mode) {
    try {
      readText();
      if (mode === "form") form.draw();
      else text.value = JSON.stringify(form.draft, null, 2);
      view.replaceChildren(mode === "form" ? form.node : text);
      form.report(null);
    } catch (error) {
      modes.querySelector("[value=json]").checked = true;
      form.report(error);
    }
  }
  const modes = segmented("View", [["form", "Form"], ["json", "JSON"]], "form", switchTo);
  const content = (close) =>
    form.element(
      async () => {
        readText();
        await save(form.draft);
        close();
      },
      h(".body", intro, view, form.alert),
      h("footer", modes, button("Cancel", close), submit(verb)),
    );
  return dialog(title, content, "large");
}

/** Edit the provider, model or tenant called `name`, or with no name make one. */
export async function editObject(section, name, { fresh, fields, intro, saved }) {
  const noun = section.slice(0, -1);
  const reply = name && (await admin("GET", path`/${section}/${name}`));
  const draft = reply ? parseExactly(await reply.text()) : fresh;
  return editor({
    title: name ? `Edit ${name}` : `Add a ${noun}`,
    verb: name ? "Save" : `Add ${noun}`,
    intro,
    draft,
    fields: (form) => [form.field("name", "Name", { readonly: Boolean(name) }), fields(form)],
    async save(body) {
      if (name && body.name !== name) throw new Error(`The name cannot change. Add another ${noun}, then delete this one.`);
      await put(section, body, reply?.headers.get("etag"));
      toast(`Saved ${body.name}.`);
      saved?.(body);
    },
  });
}

export function viewObject({ owner, etag, ...object }) {
  const about = owner === "file" && h("p", "This comes from the configuration file. Edit it there; the gateway reloads it.");
  const content = (close) => [
    h(".body", about, copyable(JSON.stringify(object, null, 2), "the JSON")),
    h("footer", button("Close", close, { autofocus: true })),
  ];
  return dialog(object.name, content, "large");
}

export const deleteObject = (section, { name, etag }, consequence, deleted) =>
  confirm(`Delete ${name}?`, consequence, "Delete", async () => {
    await admin("DELETE", path`/${section}/${name}`, { headers: { "if-match": etag } });
    toast(`Deleted ${name}.`);
    deleted?.();
  });
