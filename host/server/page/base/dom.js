// Makes and updates elements. Strings only ever become text nodes, so no text can become HTML.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/**
 * Children that are false or empty are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  for (const child of children) if (child) made.append(child);
  return made;
}

/**
 * @param {string} className
 * @param {Child[]} children
 */
export function box(className, ...children) {
  return element("div", { className }, ...children);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Node[]} children
 */
export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {string} name of a symbol in index.html */
export function icon(name) {
  const symbol = shape("use", { href: `#icon-${name}` });
  return shape("svg", { class: "icon", "aria-hidden": "true" }, symbol);
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick) {
  return element("button", { type: "button", onclick }, label);
}

/**
 * A button that shows only an icon.
 * @param {string} name
 * @param {string} label
 * @param {() => void} onclick
 */
export function tool(name, label, onclick) {
  const properties = { className: "tool", title: label, ariaLabel: label, onclick };
  return element("button", { type: "button", ...properties }, icon(name));
}

/** @param {string} text for screen readers */
export function announce(text) {
  find("announcer", HTMLElement).textContent = text;
}

/**
 * Shows a line above the view, in place of the topic's last one. Without children, removes it.
 * @param {string} topic
 * @param {Child[]} children
 */
export function notify(topic, ...children) {
  const id = `notice-${topic}`;
  const shown = document.getElementById(id);
  const notice = element("div", { id, className: "notice" }, ...children);
  if (shown?.isEqualNode(notice)) return;

  shown?.remove();
  if (children.length) find("notices", HTMLElement).append(notice);
}

/** @param {string} text */
async function copy(text) {
  if (isSecureContext) return navigator.clipboard.writeText(text);

  // A page from another machine, over plain HTTP, has no navigator.clipboard.
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const hasCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!hasCopied) throw new Error("the browser refused");
}

/**
 * @param {string} label
 * @param {() => string} readText
 */
export function copyTool(label, readText) {
  const made = tool("copy", label, async () => {
    try {
      await copy(readText());
    } catch {
      return notify("copy", "The browser didn’t allow copying. Select the text instead.");
    }

    notify("copy");
    announce("Copied");
    made.replaceChildren(icon("done"));
    setTimeout(() => made.replaceChildren(icon("copy")), 1500);
  });
  return made;
}

/**
 * Makes the children of `parent`, from `first` on, look like `wanted`. Nodes that match stay, with
 * their listeners, and so do the reader's selection, focus and scrolling.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted, first = 0) {
  const present = [...parent.childNodes].slice(first);
  for (const extra of present.slice(wanted.length)) extra.remove();

  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Text && node instanceof Text) patchText(old, node.data);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
}

/**
 * @param {Text} node
 * @param {string} text
 */
function patchText(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}
