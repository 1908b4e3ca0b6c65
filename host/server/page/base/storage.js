// What the browser keeps, as JSON. Its storage may be full, damaged or forbidden, and none of these
// stops the page.
const PREFIX = "backplane.";

class Store {
  /** @param {() => Storage} open throws where the user forbids storage */
  constructor(open) {
    this.open = open;
  }

  /**
   * @param {string} key
   * @returns {unknown} null if it is missing or isn't JSON
   */
  read(key) {
    try {
      return JSON.parse(this.open().getItem(PREFIX + key) ?? "null");
    } catch {
      return null;
    }
  }

  /** @param {string} key */
  readText(key) {
    const value = this.read(key);
    return typeof value === "string" ? value : "";
  }

  /**
   * @param {string} key
   * @param {unknown} value null or "" removes the key
   * @returns whether it was kept
   */
  write(key, value) {
    try {
      if (value === null || value === "") this.open().removeItem(PREFIX + key);
      else this.open().setItem(PREFIX + key, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  }

  keys() {
    try {
      const ours = Object.keys(this.open()).filter((key) => key.startsWith(PREFIX));
      return ours.map((key) => key.slice(PREFIX.length));
    } catch {
      return [];
    }
  }
}

export const browserStore = new Store(() => localStorage);
export const tabStore = new Store(() => sessionStorage);

/** @param {(key: string) => void} listener hears of what other tabs write */
export function watchOtherTabs(listener) {
  addEventListener("storage", ({ key }) => {
    if (key?.startsWith(PREFIX)) listener(key.slice(PREFIX.length));
  });
}

/**
 * The fields of a stored value that have the types of those in `defaults`, and else the defaults.
 * @template {Record<string, string | number>} T
 * @param {unknown} stored
 * @param {T} defaults
 * @returns {T}
 */
export function withDefaults(stored, defaults) {
  const fields = Object.entries(defaults).map(([name, fallback]) => {
    const value = Object(stored)[name];
    return [name, typeof value === typeof fallback ? value : fallback];
  });
  return Object.fromEntries(fields);
}
