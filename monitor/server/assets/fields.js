// Between a form's fields and the API's JSON. A field's `data-form` says how its text is read.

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

// An empty field is left out, unless the form is marked `data-whole`.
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

// A field that is marked `data-key` names the thing that is edited, and is read-only when it is given.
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

// Text files from Windows are UTF-16 with a byte order mark, or in China GBK.
function decode(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder("utf-16le").decode(bytes);
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return new TextDecoder("utf-16be").decode(bytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("gb18030", { fatal: true }).decode(bytes);
  }
}

// A file input's `data-into` names the field that gets the file's text.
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
