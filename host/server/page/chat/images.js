// The images that go with the next message: dropped, pasted or chosen. Each is kept as a data URL.
import { box, element, find, notify, tool } from "../base/dom.js";

// The browser's storage holds only a few megabytes, and no model gains from more pixels than this.
const LARGEST_KEPT_BYTES = 500_000;
const LONGEST_SIDE = 2048;
const SERVER_TYPES = ["image/jpeg", "image/png", "image/webp"];
const IMAGE_URL = /^data:image\/(jpeg|png|webp);base64,/;

const tray = find("attachments", HTMLElement);
const chooser = find("image-files", HTMLInputElement);

/** Has a "change" event when an image is added or removed. */
export const attachmentEvents = new EventTarget();

/** @type {string[]} */
let attached = [];
/** Files are read one after another, so that they keep their order. */
let reading = Promise.resolve();

/** @param {string} kept a message's images, one on each line */
export function listImages(kept) {
  return kept.split("\n").filter((url) => IMAGE_URL.test(url));
}

/** @param {string} src */
export function showImage(src) {
  return element("img", { src, alt: "Attached image" });
}

/** As a message keeps them. */
export function attachedImages() {
  return attached.join("\n");
}

/** @param {string[]} urls */
export function setAttached(urls) {
  attached = urls;
  const items = urls.map((url, index) => {
    const remove = () => setAttached(attached.filter((_, other) => other !== index));
    return box("attachment", showImage(url), tool("delete", "Remove image", remove));
  });
  tray.replaceChildren(...items);
  attachmentEvents.dispatchEvent(new Event("change"));
}

/**
 * @param {Blob} file
 * @returns {Promise<string>}
 */
function readAsUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = reject;
    reader.readAsDataURL(file);
  });
}

/**
 * A small file that the server can read stays as it is. Any other becomes a JPEG.
 * @param {File} file
 */
async function prepare(file) {
  const bitmap = await createImageBitmap(file);
  if (SERVER_TYPES.includes(file.type) && file.size <= LARGEST_KEPT_BYTES) return readAsUrl(file);

  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height });
  const context = canvas.getContext("2d");
  if (!context) throw new Error("the browser gave no canvas");

  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}

/** @param {FileList | null | undefined} files */
function attach(files) {
  notify("image");
  for (const file of files ?? []) {
    reading = reading.then(async () => {
      try {
        const url = await prepare(file);
        setAttached([...attached, url]);
      } catch {
        notify("image", `“${file.name}” isn’t an image that this browser can read.`);
      }
    });
  }
}

find("attach", HTMLButtonElement).addEventListener("click", () => chooser.click());

chooser.addEventListener("change", () => {
  attach(chooser.files);
  chooser.value = "";
});

// Cells that are copied from a spreadsheet come both as text and as a picture of it.
addEventListener("paste", (event) => {
  const pasted = event.clipboardData;
  const isDocument = pasted?.types.includes("text/html") && pasted.getData("text/plain").trim();
  if (!pasted?.files.length || isDocument) return;

  event.preventDefault();
  attach(pasted.files);
});

// Otherwise the browser would leave the page to show the file.
addEventListener("dragover", (event) => {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
});

addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;

  event.preventDefault();
  attach(event.dataTransfer.files);
});
