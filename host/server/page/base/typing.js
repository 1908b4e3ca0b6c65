// How the boxes for text take keys, and grow.

/**
 * Whether a key belongs to an input method. Safari ends a composition before its last key arrives,
 * and only the code 229 tells.
 * @param {KeyboardEvent} event
 */
export function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}

export function hasKeyboard() {
  return !matchMedia("(pointer: coarse)").matches;
}

/**
 * Has Enter submit a box's form. Shift-Enter, and Enter on a touch screen, start a new line.
 * @param {HTMLTextAreaElement} area
 */
export function submitOnEnter(area) {
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    if (!hasKeyboard() && !event.ctrlKey && !event.metaKey) return;

    event.preventDefault();
    area.form?.requestSubmit();
  });
}

/** @param {HTMLTextAreaElement} area */
export function fitToText(area) {
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight}px`;
}
