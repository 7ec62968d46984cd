// Requests to the daemon's public API, and whether it is answering them.

import { parse } from "./json.js";
import { queryString } from "./routes.js";
import { endSession, session } from "./session.js";

/** Whom the log names as the sender of a control. The daemon names a scoped token by itself. */
export const sender = () => (session.scope ? null : "the console");

/** The daemon's words for a token that has ended. Those for a wrong one are about headers. */
export const refusalOf = (detail, otherwise) =>
  /expired|revoked/.test(detail) ? detail : otherwise;

const PATIENCE_MS = 20_000;
const SLOW = "No answer has come yet, so this may or may not be done. Check before you repeat it.";

/** Sends "up" and "down". */
export const connection = new EventTarget();

export class ApiError extends Error {
  /** `status` is 0 if nothing answered. */
  constructor(message, status, path = "") {
    super(message);
    this.status = status;
    this.isOutage = [0, 502, 503, 504].includes(status);
    // One agent's or instance's 503 may be about the archive or an index, while all else works.
    this.isLocal = status === 503 && path.includes("/");
  }
}

function failed(error, method) {
  const lost = method === "GET" ? error.isOutage && !error.isLocal : error.status === 0;
  if (lost) connection.dispatchEvent(new CustomEvent("down", { detail: error.message }));
  return error;
}

const unreachable = (method) => failed(new ApiError("The daemon is not answering.", 0), method);

/** The response to a request under /v1, if it is a success. */
export async function open(path, options = {}) {
  const { method = "GET", query = {}, body, headers, token = session.token } = options;
  const signal = options.signal ?? AbortSignal.timeout(options.patienceMs ?? PATIENCE_MS);
  const reply = await fetch(`v1/${path}${queryString(query)}`, {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...headers },
    cache: "no-store",
  }).catch((error) => {
    if (options.signal?.aborted) throw error;
    throw signal.aborted && method !== "GET" ? new ApiError(SLOW, 504) : unreachable(method);
  });
  if (reply.ok) {
    connection.dispatchEvent(new Event("up"));
    return reply;
  }
  const { detail = `The answer was ${reply.status}.` } = await reply.json().catch(() => ({}));
  if (reply.status === 401 && !options.token && token === session.token) {
    endSession(refusalOf(detail, "The daemon no longer accepts your token."));
  }
  const error = new ApiError(detail, reply.status, path);
  if (!error.isOutage) connection.dispatchEvent(new Event("up"));
  throw failed(error, method);
}

export async function request(path, options = {}) {
  const reply = await open(path, options);
  const text = await reply.text().catch(() => Promise.reject(unreachable(options.method ?? "GET")));
  return text ? parse(text) : null;
}

/** A request about one instance. A browser would fold the keys "." and ".." out of a path. */
export function about({ agent, key }, action, options = {}) {
  const folds = key === "." || key === "..";
  const path = ["agents", agent, folds ? "-" : key].map(encodeURIComponent).join("/");
  const query = { ...options.query, key: folds ? key : null };
  return request(action ? `${path}/${action}` : path, { ...options, query });
}

/** Give an instance an input. The log will name the console as its sender. */
export const control = (instance, action, fields = {}) =>
  about(instance, action, {
    method: "POST",
    query: { messages: 0 },
    body: { by: sender(), ...fields },
  });

/** With the same `id`, a message whose answer was lost can safely be sent again. */
export const sendMessage = (instance, content, id) =>
  about(instance, "messages", {
    method: "POST",
    body: { content },
    headers: { "Idempotency-Key": id },
  });

export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (n) => n.toString(36)).join("");
