import { list, path, post, send, session } from "../lib/api.js";
import { caller, chat, snippet } from "../lib/chat.js";
import { h, patch } from "../lib/dom.js";
import { button, dialog, empty, header, labelled, options, toast, writeButton } from "../lib/ui.js";

const KEY_LIFETIME_MS = 864e5;

// These outlive the page, so that the conversation is still here after a look at one of its requests.
const system = h("textarea", { rows: 4, placeholder: "Optional" });
const temperature = h("input", { type: "number", min: 0, max: 2, step: 0.1, placeholder: "Default" });
const maxTokens = h("input", { type: "number", min: 1, placeholder: "Default" });
const number = (input) => (input.value ? Number(input.value) : undefined);
const conversation = chat({
  settings: () => ({ system: system.value.trim(), temperature: number(temperature), max_completion_tokens: number(maxTokens) }),
  blank: () => empty("playground", "Try a conversation", "Each reply shows which endpoint answered, and why. Send a second message to see it return to its cache."),
});

export default function playground({ signal }) {
  const model = h("select", { onchange: () => (caller.model = model.value) });
  const problem = h("p.hint", { role: "status" });
  const key = h("input", { type: "password", autocomplete: "off", placeholder: "Paste a key", value: caller.key, oninput: () => useKey(key.value.trim()) });
  const issuing = h(".stack");

  async function listModels() {
    const asked = caller.key;
    let [names, trouble] = [[], "Give a key to see its models."];
    if (asked || session.status.open) {
      try {
        names = (await (await send("v1/models", { key: asked })).json()).data.map((one) => one.id);
        trouble = names.length ? "" : "There is no model that this caller may use.";
      } catch (error) {
        trouble = error.message;
      }
    }
    if (asked !== caller.key || signal.aborted) return;
    if (names.length && !names.includes(caller.model)) caller.model = names[0];
    patch(model, options(names));
    Object.assign(model, { value: caller.model, disabled: !names.length });
    problem.textContent = trouble;
  }

  let typing;
  function useKey(value) {
    caller.key = value;
    clearTimeout(typing);
    typing = setTimeout(listModels, 300);
  }

  function offerKeys(tenants) {
    if (!tenants.length) return patch(issuing, h("p.hint", h("a", { href: "#/tenants" }, "Add a tenant"), " to get a key."));
    const tenant = h("select", { "aria-label": "Tenant" }, options(tenants.map((one) => one.name)));
    async function issue() {
      const terms = { name: "playground", expires_at: new Date(Date.now() + KEY_LIFETIME_MS).toISOString() };
      caller.key = key.value = (await post(path`/tenants/${tenant.value}/keys`, terms)).key;
      await listModels();
      toast(`Issued a key to ${tenant.value}. It expires in a day.`);
    }
    issuing.replaceChildren(h(".joined", tenant, writeButton("Issue a key", issue)));
  }

  listModels();
  if (session.isFull && !session.status.open) list("tenants").then(offerKeys, (error) => patch(issuing, h("p.hint", error.message)));
  signal.addEventListener("abort", conversation.stop);
  const showCode = () => dialog("Call it from your app", (close) => [h(".body", snippet()), h("footer", button("Close", close))], "large");
  return [
    header("Playground", "A real, metered conversation through the gateway.", button("Get code", showCode), button("New chat", conversation.clear)),
    h(
      ".playground",
      h(
        "section.card.settings",
        { "aria-label": "Settings" },
        session.status.open ? h("p.hint", "This gateway is open, so no key is needed.") : [labelled("Tenant key", key), issuing],
        h("div", labelled("Model", model), problem),
        labelled("System prompt", system),
        h(".joined", labelled("Temperature", temperature), labelled("Max tokens", maxTokens)),
      ),
      h(".card", conversation),
    ),
  ];
}
