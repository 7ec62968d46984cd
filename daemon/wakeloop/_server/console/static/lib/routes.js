// The console's addresses. They live in the fragment, where a key such as ".." is left as it is.

export function queryString(fields) {
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const overviewLink = "#/";

export const agentLink = (agent, query = {}) =>
  `#/agents/${encodeURIComponent(agent)}${queryString(query)}`;

export const instanceLink = ({ agent, key }, query = {}) =>
  `${agentLink(agent)}/${encodeURIComponent(key)}${queryString(query)}`;

export const notesLink = (table = "", query = {}) =>
  `#/notes${table && "/"}${encodeURIComponent(table)}${queryString(query)}`;

const ROUTE = /^#?\/?(?:agents\/([^/?]+)(?:\/([^?]+))?\/?|(notes)(?:\/([^/?]+))?)?(?:\?(.*))?$/;

/** `{ agent, key, notes, table, query }` for the address, or null if it is none of ours. */
export function currentRoute() {
  const match = ROUTE.exec(location.hash);
  try {
    const [agent, key, notes, table] = match
      .slice(1, 5)
      .map((part) => part && decodeURIComponent(part));
    return { agent, key, notes, table, query: Object.fromEntries(new URLSearchParams(match[5])) };
  } catch {
    return null;
  }
}

/** Keep the address in step with the view, without drawing the view again. */
export const remember = (link) => history.replaceState(history.state, "", link);

/** Note where in its view the reader is, for Back and a reload to find in `history.state`. */
export const rememberPlace = (fields) => history.replaceState({ ...history.state, ...fields }, "");
