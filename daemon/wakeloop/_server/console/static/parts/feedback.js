// Saying how an action went.

import { guardAim } from "../lib/aim.js";
import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";

const SHOWN_MS = { idle: 5000, failed: 12_000 };

export const toasts = h(".toasts", { "aria-live": "polite" });

export function toast(text, tone = "idle") {
  const note = h("p.toast", { "data-tone": tone, onclick: () => note.remove() }, visible(text));
  toasts.replaceChildren(note);
  setTimeout(() => note.remove(), SHOWN_MS[tone]);
}

/** A button that does `work` once at a time, and shows the text that it returns, or its error. */
export function actionButton(selector, label, work) {
  async function onclick(event) {
    // The second click of a double click may land on a button that took this one's place.
    if (button.ariaBusy || event.detail > 1) return;
    button.ariaBusy = "true";
    try {
      const said = await work();
      if (said) toast(said);
    } catch (error) {
      toast(error.message, "failed");
    }
    button.ariaBusy = null;
  }
  const button = h(`button.button${selector}`, { type: "button", onclick }, label);
  return button;
}

/** The button, made to ignore a tap that may have been aimed at something else. */
export const aimed = (button) =>
  guardAim(button, () =>
    toast("That button had only just moved there, so it did nothing. Check it, and tap again."),
  );
