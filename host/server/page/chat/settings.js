// The settings dialog. Its form is the list of settings: a field's name is the API's.
import { find } from "../base/dom.js";
import { browserStore, watchOtherTabs } from "../base/storage.js";

const dialog = find("settings", HTMLDialogElement);
const form = find("settings-form", HTMLFormElement);

/** @type {NodeListOf<HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement>} */
const fields = form.querySelectorAll("[name]");

/** @type {Record<string, string | number>} only those that are set, and valid */
let settings = {};

/** The system message, and the fields to add to a request. */
export function chatSettings() {
  const { system = "", theme: _, ...sampling } = settings;
  return { system: String(system), sampling };
}

function readForm() {
  settings = {};
  for (const { name, type, value, validity } of fields) {
    if (value.trim() && validity.valid) settings[name] = type === "number" ? Number(value) : value;
  }
  document.documentElement.dataset.theme = String(settings.theme ?? "");
}

/** @param {unknown} values */
function fillForm(values) {
  for (const field of fields) {
    const value = Object(values)[field.name];
    field.value = typeof value === "object" ? "" : (value ?? "");
  }
  readForm();
}

function save() {
  readForm();
  browserStore.write("settings", settings);
}

form.addEventListener("input", save);
form.addEventListener("change", save);

form.addEventListener("reset", () => {
  fillForm({});
  save();
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  dialog.close();
});

// A value that is out of range would otherwise be dropped in silence.
dialog.addEventListener("cancel", (event) => {
  if (!form.reportValidity()) event.preventDefault();
});

find("open-settings", HTMLButtonElement).addEventListener("click", () => {
  fillForm(settings);
  dialog.showModal();
});

watchOtherTabs((key) => {
  if (key === "settings") fillForm(browserStore.read(key));
});
fillForm(browserStore.read("settings"));
