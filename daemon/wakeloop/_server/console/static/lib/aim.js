// A tap is aimed at a place on the screen. So a button that acts for good ignores taps until it has
// been at its place for long enough that a person can have seen it there.

const SETTLE_MS = 800;
const SAMPLE_MS = 100;

/** For each guarded button: where it was last seen, and since when. */
const guarded = new Map();

/** Its place on the screen, or null while it is hidden or covered. */
function placeOf(button) {
  if (document.hidden || !button.checkVisibility()) return null;
  const { x, y, width, height } = button.getBoundingClientRect();
  const cover = document.elementFromPoint(x + width / 2, y + height / 2)?.closest("dialog, .toast");
  return cover && !cover.contains(button) ? null : [x, y].map(Math.round).join();
}

/** Changes with the layout around the button, and not when the page is only scrolled. */
function layoutOf(button) {
  const sizes = [];
  for (let box = button; box; box = box.parentElement) {
    sizes.push(box.offsetTop, box.offsetLeft, box.scrollHeight, box.clientHeight);
  }
  return sizes.join();
}

/** Look at the button, and say whether it has settled. A person's own scrolling is no move. */
function sample(button) {
  const last = guarded.get(button);
  const [place, layout] = [placeOf(button), layoutOf(button)];
  const reflowed = layout !== last.layout;
  // The scroll that a reflow causes may come a frame after it.
  const moved = !place || !last.place || (place !== last.place && (reflowed || last.reflowed));
  const since = moved ? performance.now() : last.since;
  guarded.set(button, { place, layout, reflowed, since });
  const isSettled = performance.now() - since >= SETTLE_MS;
  const mark = isSettled ? null : "true";
  if (button.ariaDisabled !== mark) button.ariaDisabled = mark;
  return isSettled;
}

setInterval(() => {
  for (const button of guarded.keys()) {
    if (button.isConnected) sample(button);
    else guarded.delete(button);
  }
}, SAMPLE_MS);

/** Make `button` call `onIgnored`, in place of its own action, if it has just moved or appeared. */
export function guardAim(button, onIgnored) {
  function onclick(event) {
    // A key is aimed at whatever has the focus, wherever that is.
    const byKey = event.detail === 0 && (button.form ?? button).contains(document.activeElement);
    if (!guarded.has(button)) guarded.set(button, {});
    if (byKey || sample(button)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    onIgnored();
  }
  guarded.set(button, {});
  button.ariaDisabled = "true";
  button.addEventListener("click", onclick, { capture: true });
  return button;
}

let lastInput = 0;
for (const type of ["pointerdown", "pointermove", "wheel", "keydown"]) {
  addEventListener(type, () => (lastInput = performance.now()), { passive: true });
}

/** How long ago the person last touched, pointed or typed. */
export const idleMs = () => performance.now() - lastInput;
