// Converts between a form's fields and the API's JSON, and shows mistakes beside fields. A field's
// `data-form` says how its text is read.

const list = (text) => text.split(/[,，、;；]/).map((part) => part.trim()).filter(Boolean);
const readers = {
  list,
  table: (text) => Object.fromEntries(list(text).map((pair) => pair.split("=").map((part) => part.trim()))),
  number: (text) => (Number.isNaN(Number(text)) ? text : Number(text)),
  flag: (text) => text === "true",
  exact: (text) => text,
  lines: (text) => text.split("\n"),
};

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  return readers[field.dataset.form]?.(field.value) ?? field.value.trim();
}

// Returns the form's fields as the body of a call. An empty field is left out, unless the form has
// `data-whole`.
export function read(form, button) {
  const isSent = (field) => field.name && !field.disabled && ("whole" in form.dataset || field.value.trim());
  const fields = [...form.querySelectorAll("input, select, textarea")].filter(isSent);
  const fixed = JSON.parse(button.dataset.body ?? form.dataset.body ?? "{}");
  return { ...fixed, ...Object.fromEntries(fields.map((field) => [field.name, valueOf(field)])) };
}

function written(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (value === null) return "";
  return typeof value === "object" ? Object.entries(value).map((pair) => pair.join("=")).join(", ") : value;
}

// Resets the form and fills it with `values`. A field with `data-key` names the thing that is
// edited, so it becomes read-only when a value is given for it.
export function fill(form, values) {
  form.reset();
  for (const field of form.elements) {
    const isGiven = field.name in values;
    if (field.type === "hidden") {
      // A reset leaves hidden fields as they are.
      field.dataset.initial ??= field.value;
      field.value = field.dataset.initial;
    }
    if (isGiven && field.type === "checkbox") field.checked = Boolean(values[field.name]);
    else if (isGiven) field.value = written(values[field.name]);
    if ("key" in field.dataset) field.readOnly = isGiven;
  }
  showFieldsOfKind(form);
}

function showFieldsOfKind(form) {
  for (const label of form.querySelectorAll("[data-only]")) {
    label.hidden = !label.dataset.only.split(" ").includes(form.elements.kind.value);
    label.control.disabled = label.hidden;
  }
}

export function clearMistakes(form) {
  for (const note of form.querySelectorAll(".mistake")) note.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) {
    field.removeAttribute("aria-invalid");
    field.removeAttribute("aria-describedby");
  }
}

let mistakes = 0;
export function showMistake(field, text) {
  const note = document.createElement("output");
  note.id = `mistake-${++mistakes}`;
  note.className = "mistake";
  note.textContent = text;
  field.after(note);
  field.setAttribute("aria-invalid", "true");
  field.setAttribute("aria-describedby", note.id);
  field.form.querySelector("[aria-invalid]").focus();
  note.scrollIntoView({ block: "nearest" });
}

// Decodes a text file. One from Windows may be UTF-16 with a byte order mark, or GBK in China.
function decode(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder("utf-16le").decode(bytes);
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return new TextDecoder("utf-16be").decode(bytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("gb18030", { fatal: true }).decode(bytes);
  }
}

// Puts the text of the chosen file into the field that the input's `data-into` names.
async function importFile(input) {
  const bytes = new Uint8Array(await input.files[0].arrayBuffer());
  clearMistakes(input.form);
  try {
    input.form.elements[input.dataset.into].value = decode(bytes);
  } catch {
    showMistake(input, input.dataset.invalid);
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.name === "kind") showFieldsOfKind(target.form);
  if (target.dataset.into && target.files[0]) importFile(target);
});
