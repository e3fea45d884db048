import { h } from "../lib/dom.js";
import { Form, submit } from "../lib/forms.js";

export default function signIn(enter, problem) {
  const form = new Form({}, (form) => form.field("key", "Admin key", { kind: "secret", size: 12, autocomplete: "current-password" }));
  const worded = (error) =>
    error.status === 401 && !error.message.includes("WARMGATE_ADMIN_KEY") ? new Error("This is not an admin key of this gateway.") : error;
  const save = ({ key = "" }) => enter(key).catch((error) => Promise.reject(worded(error)));
  document.title = "Sign in · Warmgate";
  document.body.replaceChildren(
    h(
      "main.sign-in",
      h("img", { src: "console/icon.svg", alt: "" }),
      h("h1", "Sign in to Warmgate"),
      h(".card", form.element(save, form.node, form.alert, submit("Sign in"))),
      h("p.hint", "The key is ", h("code", "WARMGATE_ADMIN_KEY"), ", or in ", h("code", "admin.key"), " in the gateway's data directory. Only this tab keeps it."),
    ),
  );
  if (problem) form.report(worded(problem));
  form.node.querySelector("input").focus();
}
