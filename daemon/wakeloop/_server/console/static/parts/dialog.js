// Modal dialogs. A refusal shows in the form, and what was typed stays.

import { fill, focusNear, h } from "../lib/dom.js";
import { problem } from "./basics.js";
import { aimed, toast } from "./feedback.js";

/** A labelled input; with `rows`, a text area. */
export function field(label, name, options) {
  const { value = "", hint, code, ...attributes } = options;
  const input = h(`${attributes.rows ? "textarea" : "input"}.input${code ? ".mono" : ""}`, {
    name,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
  input.value = value;
  return h(".field", h("label", h("span", label), input), hint && h("small", hint));
}

export const checkbox = (label, name) =>
  h("label.checkbox", h("input", { type: "checkbox", name }), label);

/** Radio buttons, each `[value, label, hint]`. The first is chosen. */
export const choices = (name, options) =>
  options.map(([value, label, hint], index) =>
    h(
      "label.choice",
      h("input", { type: "radio", name, value, checked: index === 0 }),
      h("strong", label),
      h("small", hint),
    ),
  );

function show(title, content) {
  // The button that opened it may be gone when it closes, so note what was around that.
  const around = [];
  for (let each = document.activeElement; each; each = each.parentElement) around.push(each);
  function onclose() {
    dialog.remove();
    if (document.activeElement === document.body) focusNear(around.find((e) => e.isConnected));
  }
  const dialog = h(
    "dialog",
    { "aria-labelledby": "dialog-title", onclose },
    h("h2", { id: "dialog-title" }, title),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

const closer = (label) =>
  h("button.button", { type: "button", onclick: (e) => e.target.closest("dialog").close() }, label);

export const tell = (title, content) => void show(title, [content, h("footer", closer("Close"))]);

/** `submit` gets the fields' values by name, and may return a text to show. With `isFinal`, the
 * second tap of a double tap cannot confirm what the first one opened. */
export function ask({ title, about, fields, confirm, danger = false, isFinal = false, submit }) {
  const refusal = h("");
  const button = h(`button.button.${danger ? "danger" : "primary"}`, confirm);

  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      const said = await submit(Object.fromEntries(new FormData(form)));
      dialog.close();
      if (said) toast(said);
    } catch (error) {
      fill(refusal, problem(error));
    }
    button.ariaBusy = null;
  }

  const footer = h("footer", closer("Cancel"), isFinal ? aimed(button) : button);
  const form = h("form", { onsubmit }, about && h("p.muted", about), fields, refusal, footer);
  const dialog = show(title, form);
}
