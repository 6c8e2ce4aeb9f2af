// Small settings in localStorage. Each is read afresh, so that tabs see each other's changes.

const PREFIX = "slotwise.v1.";
const unsaved = new Map(); // for browsers that refuse storage

export function recall(name, fallback) {
  if (unsaved.has(name)) return unsaved.get(name);
  try {
    const value = JSON.parse(localStorage.getItem(PREFIX + name));
    return value !== null && typeof value === typeof fallback ? value : fallback;
  } catch {
    return fallback;
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify(value));
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}

export function forget(name) {
  unsaved.delete(name);
  try {
    localStorage.removeItem(PREFIX + name);
  } catch {
    // then it was never stored
  }
}

/** Changes part of a value: `change` gets what is stored now, whichever tab stored it. Returns the new value. */
export function amend(name, fallback, change) {
  const value = change(recall(name, fallback));
  remember(name, value);
  return value;
}

/** Calls `listener` when another tab has changed the value. */
export function onChangeElsewhere(name, listener) {
  addEventListener("storage", ({ key }) => (key === null || key === PREFIX + name) && listener());
}
