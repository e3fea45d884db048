// From an empty gateway to a first answer.

import { admin, ApiError, get, list, path, post, put, session } from "../lib/api.js";
import { caller, chat, snippet } from "../lib/chat.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { Form, submit } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { button, card, copyable, empty, header } from "../lib/ui.js";
import { TYPE_CHOICES, TYPES } from "./pools.js";
import { closingNotice } from "./tenants.js";

const ENDPOINT = "main";

// A step gets what the earlier ones found, and returns its content. It calls `done(summary)` to move on.

function connect(found, done) {
  const form = new Form({ type: "openai_compatible", endpoints: [{ name: ENDPOINT }] }, (form) => {
    const [, example] = TYPES[form.draft.type];
    const changed = () => {
      delete form.draft.endpoints[0].url;
      delete form.draft.endpoints[0].api_key; // one provider's key must not go to another
      form.draw();
      form.node.querySelector("select").focus();
    };
    const url = (placeholder) => form.field("endpoints[0].url", "URL", { size: 12, placeholder });
    return [
      form.field("type", "Type", { choices: TYPE_CHOICES, changed }),
      form.field("name", "Name", { placeholder: form.draft.type }),
      example && url(example),
      form.field("endpoints[0].api_key", "API key", { kind: "secret", size: 12, placeholder: example ? "If it needs one" : "" }),
      !example && url("Only for a proxy or a regional address"),
    ];
  });
  async function create() {
    found.provider = form.draft.name ?? form.draft.type;
    return put("providers", { ...form.draft, name: found.provider });
  }
  const skip = () => create().then(() => done(`${found.provider}, not tested`), (error) => form.report(error));
  const anyway = button("Add it anyway", skip, { hidden: true });
  async function save() {
    const etag = await create();
    const [result] = (await post(path`/endpoints/${found.provider}/${ENDPOINT}/test`)).data;
    if (!result.ok) {
      await admin("DELETE", path`/providers/${found.provider}`, { headers: { "if-match": etag } });
      anyway.hidden = false;
      throw new Error(`The test failed. ${result.error}`);
    }
    found.models = result.models;
    done(`${found.provider} answered, and lists ${plural(result.models.length, "model")}`);
  }
  return form.element(save, form.node, form.alert, h(".actions", submit("Connect and test"), anyway));
}

function chooseModel({ provider, models = [] }, done) {
  // A hosted service also lists image, speech and embedding models, so its first is a poor guess.
  const only = models.length === 1 ? models[0] : undefined;
  const choices = only ? models : models.length ? [["", "Choose a chat model"], ...models] : null;
  const form = new Form({ targets: [{ provider, model: only }] }, (form) => [
    form.field("targets[0].model", "Upstream model", { choices, fallback: "" }),
    form.field("name", "Name that clients ask for", { placeholder: "The same" }),
  ]);
  async function save(draft) {
    const name = draft.name ?? draft.targets[0].model;
    if (!name || (choices && !draft.targets[0].model)) throw new ApiError(400, { param: "targets[0].model", message: "is required" });
    await put("models", { ...draft, name });
    done((caller.model = name));
  }
  return form.element(save, form.node, form.alert, h(".actions", submit("Add model")));
}

function grantAccess(found, done) {
  const { open } = session.status;
  const form = new Form({ name: "my-app" }, (form) => form.field("name", "Tenant", { hint: "A team or an app. An existing one gets another key." }));
  async function save({ name }) {
    if (!(await list("tenants")).some((one) => one.name === name)) await put("tenants", { name });
    caller.key = found.key = (await post(path`/tenants/${name}/keys`, { name: "first" })).key;
    session.status = await get("/status");
    done(`${name} has a key`);
  }
  const buttons = open
    ? [button("Continue without a key", () => done("Open: no key is needed"), { kind: "primary" }), h("button.button", "Create tenant and key")]
    : submit("Create tenant and key");
  return form.element(save, closingNotice(), form.node, form.alert, h(".actions", buttons));
}

function tryIt({ key, signal }) {
  const conversation = chat({ opening: "Hello! What can you do?" });
  signal.addEventListener("abort", conversation.stop);
  return h(
    ".stack",
    conversation,
    key && [h("h3", "Your key, shown only this once"), copyable(key, "the key")],
    h("h3", "Call it from your app"),
    snippet(),
    h(".actions", h("a.button", { href: "#/overview" }, "Go to the overview"), h("a.button", { href: "#/pools" }, "Add more endpoints")),
  );
}

const STEPS = [
  ["Connect an upstream", connect],
  ["Choose a model", chooseModel],
  ["Decide who may call", grantAccess],
  ["Send a request", tryIt],
];

export default function start({ signal }) {
  const head = header("Get started", "From an upstream to a first answer.");
  if (!session.isFull) return [head, card({}, empty("start", "This needs a full admin key", "Yours is read-only."))];
  const found = { signal };
  const items = STEPS.map(([title], at) => h("li.card", h("header", h("span.step", at + 1), h("h2", title))));
  function open(at) {
    const item = items[at];
    const content = STEPS[at][1](found, (summary) => {
      content.remove();
      item.ariaCurrent = null;
      item.classList.add("done");
      item.querySelector(".step").replaceChildren(icon("check"));
      item.firstChild.append(h("p", summary));
      open(at + 1).querySelector("select, input, textarea").focus();
    });
    item.ariaCurrent = "step";
    item.append(content);
    return content;
  }
  open(0);
  return [head, h("ol.steps", items)];
}
