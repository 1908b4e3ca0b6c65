// The choice of model.
import { element, find, notify, patch } from "../base/dom.js";
import { shortName } from "../base/format.js";
import { getJson, reportFailure } from "../base/server.js";
import { browserStore } from "../base/storage.js";

const select = find("model", HTMLSelectElement);

/** Its name. Before any list has arrived it is "", which leaves the choice to the server. */
export function chosenModel() {
  return select.value || browserStore.readText("model");
}

/** @param {{mayAskForKey?: boolean}} options */
export async function listModels(options = {}) {
  /** @type {{id: string, task?: string}[]} */
  let models;
  try {
    models = (await getJson("v1/models", options)).data;
  } catch (error) {
    return reportFailure(error, listModels);
  }

  // Others embed or rerank.
  models = models.filter(({ task = "generate" }) => task === "generate");

  const wanted = chosenModel();
  const choices = models.map(({ id }) => {
    const namesakes = models.filter((model) => shortName(model.id) === shortName(id));
    return new Option(namesakes.length > 1 ? id : shortName(id), id);
  });
  patch(select, choices);
  if (models.some(({ id }) => id === wanted)) select.value = wanted;

  if (models.length) return notify("models");
  const command = element("code", {}, "backplane pull hf:HuggingFaceTB/SmolLM2-135M-Instruct");
  notify("models", element("span", {}, "The server has no models yet. Get one with ", command));
}

select.addEventListener("change", () => browserStore.write("model", select.value));

// The user may be back from pulling a model, or from starting the server again.
addEventListener("focus", () => listModels());

const keyDialog = find("key-dialog", HTMLDialogElement);
keyDialog.addEventListener("close", () => keyDialog.returnValue && listModels());
