// Sends forms to the API, and opens dialogs.
//
// On a form, or on the submit button that overrides it:
//   data-api="METHOD /path"  the call          data-body     JSON that the fields are added to
//   data-confirm="sentence"  asks first        data-done     the message after success
// A `{name}` in either sentence stands for what that field holds.
//
// On a button that opens a dialog:
//   data-open="id"           the dialog        data-values   JSON for its fields and named outputs
//   data-title               its heading       data-api, data-confirm and data-done go to its form
//
// A refusal with a `field` is shown beside that field. One with the status 428 is a question: if the
// user agrees, the call is repeated with `confirm: true`.
import { ask, call, find, toast, words } from "./page.js";
import { clearMistakes, fill, read, showMistake } from "./fields.js";
import { identity, refocus, refresh } from "./live.js";

const INHERITED = ["api", "confirm", "done"];
// Each dialog's original heading and settings, for a button that opens it without giving any.
const dialogDefaults = new Map();

const alertOf = (form) => form.querySelector("output[role=alert]");

function clearOutcome(form) {
  clearMistakes(form);
  if (alertOf(form)) alertOf(form).value = "";
  for (const button of form.querySelectorAll("[data-show]")) find(button.dataset.show).textContent = "";
}

export function openDialog(button) {
  const dialog = find(button.dataset.open);
  const form = dialog.querySelector("form");
  const heading = dialog.querySelector("h2");
  if (!dialogDefaults.has(dialog)) dialogDefaults.set(dialog, { ...form.dataset, title: heading?.textContent });
  const settings = { ...dialogDefaults.get(dialog), ...button.dataset };
  for (const name of INHERITED) {
    if (name in settings) form.dataset[name] = settings[name];
    else delete form.dataset[name];
  }
  if (heading) {
    heading.textContent = settings.title;
    dialog.ariaLabel = settings.title;
  }
  clearOutcome(form);
  fill(form, JSON.parse(button.dataset.values ?? "{}"));
  returnFocusTo(button, dialog);
  dialog.showModal();
  dialog.querySelector(":is(input, select, textarea):not([type=hidden], [hidden], [readonly], :disabled)")?.focus();
}

// Gives the focus back to the button when the dialog closes. The browser does that by itself,
// unless a refresh has replaced the button meanwhile.
function returnFocusTo(button, dialog) {
  const region = button.closest("[data-live]");
  const wanted = identity(button);
  if (region) dialog.addEventListener("close", () => button.isConnected || refocus(region, wanted), { once: true });
}

function sentence(name, form, button) {
  const text = button.dataset[name] ?? form.dataset[name];
  return text?.replace(/\{(\w+)\}/g, (whole, field) => form.elements[field]?.value ?? whole);
}

// Makes the form's call. Resolves to its answer, or to null if the API asked a question and the
// user said no.
async function send(form, button) {
  const [method, path] = (button.dataset.api ?? form.dataset.api).split(" ");
  const body = read(form, button);
  try {
    return await call(method, path, body);
  } catch (refusal) {
    if (refusal.status !== 428) throw refusal;
    const isAgreed = await ask(refusal.message, button.textContent);
    return isAgreed ? call(method, path, { ...body, confirm: true }) : null;
  }
}

function showRefusal(form, refusal) {
  const isAtFault = (field) => field.name === refusal.answer?.field && !field.disabled && field.offsetParent;
  const field = [...form.elements].find(isAtFault);
  if (field) showMistake(field, refusal.message);
  else if (alertOf(form)) alertOf(form).value = refusal.message;
  else toast(refusal.message, "critical");
}

function showSuccess(form, button, answer) {
  if (button.dataset.show) {
    const result = find(button.dataset.show);
    result.textContent = [answer.to.join(" "), ...answer.reasons].join("\n");
    result.scrollIntoView({ block: "nearest" });
    return;
  }
  const done = sentence("done", form, button) ?? words.done;
  form.closest("dialog")?.close();
  form.reset();
  if (form.dataset.then) {
    location.assign(form.dataset.then);
  } else if (answer.secret) {
    find("secret").querySelector("h2").textContent = done;
    find("secret").querySelector("input").value = answer.secret;
    find("secret").showModal();
    find("secret").querySelector("input").select();
  } else {
    toast(done, "ok");
  }
}

// Checks what only the browser can: that required fields are filled, and that a repeated field
// matches its original.
function isComplete(form, button) {
  for (const field of form.querySelectorAll("input, select, textarea")) {
    const original = form.elements[field.dataset.repeats];
    if (button.formNoValidate || !field.willValidate) continue;
    if (field.validity.valueMissing) showMistake(field, words.required);
    else if (!field.validity.valid || (original && original.value !== field.value)) {
      showMistake(field, field.dataset.invalid ?? field.validationMessage);
    }
  }
  return !form.querySelector("[aria-invalid]");
}

async function submit(form, button) {
  clearOutcome(form);
  if (!isComplete(form, button)) return;
  // Unlike `disabled`, `aria-busy` leaves the focus on the button. It also keeps a refresh from
  // replacing the form.
  form.ariaBusy = "true";
  try {
    const question = sentence("confirm", form, button);
    if (question !== undefined && !(await ask(question || words.sure, button.textContent))) return;
    const answer = await send(form, button);
    if (answer !== null) showSuccess(form, button, answer);
  } catch (refusal) {
    showRefusal(form, refusal);
  } finally {
    form.ariaBusy = null;
  }
  // A failure is ignored here, because the next poll reports a monitor that is down.
  await refresh().catch(() => {});
}

// Returns the button that Enter in a field presses: the one of its fieldset, or else the form's
// primary one.
function meantButton(field) {
  const submits = "button:not([type=button])";
  const own = field.closest("fieldset")?.querySelector(submits);
  return own ?? field.form.querySelector(submits + ".primary") ?? field.form.querySelector(submits);
}

document.addEventListener("keydown", (event) => {
  const field = event.target;
  if (event.key !== "Enter" || event.isComposing || !field.matches("input:not([type=file])") || !field.form) return;
  const button = meantButton(field);
  if (!button) return;
  event.preventDefault();
  button.click();
});

// Ignores the second click of a double click. The first may have put another row's button under the
// pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("[data-live] form button, #confirm button")) event.preventDefault();
});

// Turns off the browser's validation messages. They are in the browser's language, which need not
// be the console's.
document.addEventListener("click", (event) => {
  const form = event.target.closest("button")?.form;
  if (form?.dataset.api) form.noValidate = true;
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (!form.ariaBusy) submit(form, event.submitter ?? form.querySelector(".primary"));
});
