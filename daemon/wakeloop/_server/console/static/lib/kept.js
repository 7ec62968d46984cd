// Values that outlast a reload, until the tab is closed or its user signs out.

const PREFIX = "wakeloop.kept ";

/** The value named by `parts`. Setting null forgets it. */
export function kept(...parts) {
  const name = PREFIX + JSON.stringify(parts);
  return {
    get: () => JSON.parse(sessionStorage.getItem(name)),
    set(value) {
      sessionStorage.removeItem(name);
      try {
        if (value !== null) sessionStorage.setItem(name, JSON.stringify(value));
      } catch (error) {
        console.warn("The browser's storage is full, so a reload will lose this.", error);
      }
    },
  };
}

/** Forget the values whose names begin with `parts`. */
export function forgetKept(...parts) {
  const start = PREFIX + JSON.stringify(parts).slice(0, -1);
  for (const name of Object.keys(sessionStorage)) {
    if (name.startsWith(start)) sessionStorage.removeItem(name);
  }
}
