// Building the page. A string always becomes a text node: nothing here can parse HTML.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function dress(element, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(rest));
  return element;
}

/** h("a.button.primary", { href }, "Open"). Attributes are optional; empty children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  return dress(element, rest);
}

export const svg = (tag, ...rest) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), rest);

export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

const drawn = new WeakMap();

/**
 * Make the children of `parent` match `items`, each `[id, data, draw]`. A child is drawn again only
 * if its data has changed, so a live update leaves focus, selection and open folds alone.
 */
export function sync(parent, items) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const [id, data, draw] of items.filter(Boolean)) {
    const print = JSON.stringify(data);
    const old = before.get(id);
    after.set(id, old?.print === print ? old : { print, node: draw(), replaces: old?.node });
  }
  drawn.set(parent, after);

  const focused = document.activeElement;
  const wanted = new Set([...after.values()].map((each) => each.node));
  let refocus = null;
  for (const each of after.values()) {
    if (each.replaces?.contains(focused)) refocus = counterpart(focused, each.replaces, each.node);
    each.replaces = null;
  }
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (document.activeElement === focused) return;
  focusNear(refocus ?? (focused.isConnected ? focused : parent));
}

/** Focus the element, or else the nearest thing around it that can be seen, so Tab goes on there. */
export function focusNear(element) {
  for (let near = element; near && near !== document.body; near = near.parentElement) {
    if (!near.checkVisibility() || near.disabled) continue;
    if (near.tabIndex < 0) near.tabIndex = -1;
    return near.focus({ preventScroll: true });
  }
}

/** `sync` for a parent with one child. */
export const redraw = (parent, data, draw) => sync(parent, [["only", data, draw]]);

// Matched by its label, so that Enter never lands on a button that does something else.
function counterpart(focused, oldNode, newNode) {
  const label = (node) => node.getAttribute("href") ?? node.textContent;
  const candidates = [newNode, ...newNode.querySelectorAll(focused.tagName)];
  if (focused === oldNode) return newNode;
  return candidates.find(
    (node) => node.tagName === focused.tagName && label(node) === label(focused),
  );
}
