// Back, Forward and a reload return to where the page was scrolled.

import { rememberPlace } from "./routes.js";

const SAVE_MS = 200;

history.scrollRestoration = "manual";

/** A wide window scrolls `main`, and a narrow one scrolls itself. */
export function scrollKeeper(main, signal) {
  const scrollTo = (top) => [main, window].forEach((each) => each.scrollTo(0, top));
  const position = () => main.scrollTop + scrollY;
  let wanted = 0; // until the view has loaded enough to be scrolled that far
  let saving;

  const grown = new ResizeObserver(() => {
    if (wanted) scrollTo(wanted);
    if (position() >= wanted - 1) wanted = 0;
  });
  const save = () => wanted || rememberPlace({ scroll: position() });
  function onscroll() {
    clearTimeout(saving);
    saving = setTimeout(save, SAVE_MS);
  }
  const options = { signal, capture: true, passive: true };
  addEventListener("scroll", onscroll, options);
  addEventListener("popstate", () => clearTimeout(saving), options); // the entry is another view's
  addEventListener("click", save, options);
  for (const type of ["wheel", "pointerdown", "keydown"]) {
    addEventListener(type, () => (wanted = 0), options);
  }

  /** Call this with each new view. */
  return (view) => {
    clearTimeout(saving);
    wanted = history.state?.scroll ?? 0;
    scrollTo(0);
    grown.disconnect();
    grown.observe(view);
  };
}
