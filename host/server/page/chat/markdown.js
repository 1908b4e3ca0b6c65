// Shows Markdown as it streams. markdown-it only parses; the elements are made here, from its
// tokens, so a model can produce no tag or attribute but those below.
import { box, copyTool, element, patch } from "../base/dom.js";

/**
 * @typedef {object} Token
 * @property {string} type
 * @property {keyof HTMLElementTagNameMap} tag
 * @property {number} nesting 1 opens an element, and -1 closes it
 * @property {number} level
 * @property {boolean} hidden
 * @property {string} content
 * @property {string} info
 * @property {[number, number] | null} map the block's first line, and the line after it
 * @property {Token[] | null} children
 * @property {(name: string) => string | null} attrGet
 *
 * @typedef {object} Parser
 * @property {(text: string, environment: object) => Token[]} parse
 */

// Browsers crash on elements that are nested thousands deep.
const MOST_DEPTH = 40;

// A line that is still being written may yet join the last block to the one before it.
const OPEN_BLOCKS = 2;

const FORMULA = /\\\(.{1,500}?\\\)|\\\[.{1,2000}?\\\]|\$\$.{1,2000}?\$\$/sy;

/**
 * A rule for the parser that shows TeX as code. As Markdown it would lose backslashes and stars.
 * @param {{src: string, pos: number, posMax: number,
 *   push: (type: string, tag: string, nesting: number) => Token}} state
 * @param {boolean} onlySkips
 */
function keepFormula(state, onlySkips) {
  FORMULA.lastIndex = state.pos;
  const formula = FORMULA.exec(state.src)?.[0];
  if (!formula || state.pos + formula.length > state.posMax) return false;

  if (!onlySkips) state.push("code_inline", "code", 0).content = formula;
  state.pos += formula.length;
  return true;
}

/** @returns {Parser | undefined} nothing if the server was built without markdown-it */
function makeParser() {
  const made = Reflect.get(window, "markdownit")?.({ html: false, linkify: true, breaks: true });
  if (!made) return undefined;

  // Other links stay as they were written. Without a scheme, "setup.py" would count as a host.
  made.validateLink = (/** @type {string} */ url) => /^(https?:\/\/|mailto:)/i.test(url);
  made.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
  made.inline.ruler.before("escape", "formula", keepFormula);
  return made;
}

const parser = makeParser();

/** @param {string | null} url */
function makeLink(url) {
  const href = url ?? "";
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

/**
 * Fetching an image would tell its host whatever the model put in the URL, so it becomes a link.
 * @param {Token} token
 */
function makeImageLink(token) {
  const link = makeLink(token.attrGet("src"));
  link.append(token.content ? `Image: ${token.content}` : "Image");
  return link;
}

/** @param {Token} token */
function makeCodeBlock(token) {
  const [language] = token.info.trim().split(/\s/);
  const code = element("code", {}, token.content.replace(/\n$/, ""));

  // The text is looked up at the click, as this button may outlive that `code`.
  const copy = copyTool("Copy code", () => {
    return copy.closest(".code")?.querySelector("code")?.textContent ?? "";
  });
  const bar = box("code-bar", element("span", {}, language), copy);
  return box("code", bar, element("pre", { tabIndex: 0 }, code));
}

/** @type {Record<string, (token: Token) => Node>} */
const LEAVES = {
  inline: (token) => build(token.children ?? []),
  code_inline: (token) => element("code", {}, token.content),
  code_block: makeCodeBlock,
  fence: makeCodeBlock,
  image: makeImageLink,
  softbreak: () => element("br"),
  hardbreak: () => element("br"),
  hr: () => element("hr"),
};

/** @param {Token} token that opens an element */
function makeContainer(token) {
  if (token.tag === "a") return makeLink(token.attrGet("href"));
  if (token.tag === "ol") return element("ol", { start: Number(token.attrGet("start") ?? 1) });

  const made = element(token.tag);
  const alignment = token.attrGet("style")?.match(/center|right/);
  if (alignment) made.className = alignment[0];
  if (token.level === 0) made.dir = "auto";
  return made;
}

/** @param {Token[]} tokens */
function build(tokens) {
  const root = new DocumentFragment();
  /** @type {Node[]} */
  const open = [root];

  for (const token of tokens) {
    const parent = open[open.length - 1];
    if (token.nesting < 0) open.pop();
    else if (token.nesting === 0) parent.appendChild(makeLeaf(token));
    else if (token.hidden || open.length > MOST_DEPTH) open.push(parent);
    else open.push(parent.appendChild(makeContainer(token)));
  }
  return root;
}

/** @param {Token} token */
function makeLeaf(token) {
  return LEAVES[token.type]?.(token) ?? new Text(token.content);
}

export class MarkdownView {
  root = box(parser ? "markdown" : "plain");
  #shown = "";
  #wasWhole = false;

  // The start of the text that can no longer change, and how many elements it became.
  #settledText = "";
  #settledBlocks = 0;

  /**
   * While the text grows, only its last blocks are parsed again. The whole is parsed once at the
   * end, since a link may be defined far from its use.
   * @param {string} text
   * @param {boolean} isWhole
   */
  show(text, isWhole) {
    if (text === this.#shown && isWhole === this.#wasWhole) return;
    this.#shown = text;
    this.#wasWhole = isWhole;
    if (!parser) return patch(this.root, [new Text(text)]);

    // Lines must be counted as the parser counts them.
    const source = text.replace(/\r\n?|[\u0085\u2028\u2424]/g, "\n");
    if (isWhole || !source.startsWith(this.#settledText)) {
      this.#settledText = "";
      this.#settledBlocks = 0;
    }

    const rest = source.slice(this.#settledText.length);
    const tokens = parser.parse(rest, {});
    patch(this.root, [...build(tokens).childNodes], this.#settledBlocks);
    this.#settle(rest, tokens);
  }

  /**
   * @param {string} rest
   * @param {Token[]} tokens
   */
  #settle(rest, tokens) {
    const blocks = tokens.filter((token) => token.level === 0 && token.nesting >= 0);
    const firstOpenLine = blocks.at(-OPEN_BLOCKS)?.map?.[0];
    if (!firstOpenLine) return;

    this.#settledText += rest.split("\n", firstOpenLine).join("\n") + "\n";
    this.#settledBlocks += blocks.length - OPEN_BLOCKS;
  }
}
