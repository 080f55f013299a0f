// The pages come from the server. This keeps them fresh, and turns their forms into calls of the API.
"use strict";

const NEWS_EVERY = 2000;
const REFRESH_EVERY = 5000;
const words = document.body.dataset;
const find = (id) => document.getElementById(id);

async function call(method, path, body) {
  const headers = { "content-type": "application/json", "x-csrf-token": words.csrf };
  const response = await fetch("/api/v1" + path, { method, headers, body: JSON.stringify(body) });
  if (response.status === 401) location.reload();
  const answer = await response.json().catch(() => ({}));
  if (response.status === 428) {
    const ends = answer.ends.map(({ share, node }) => `${share} → ${node}`).join("\n");
    return confirm(`${words.ends}\n${ends}\n\n${words.sure}`) ? call(method, path, { ...body, confirm: true }) : null;
  }
  if (!response.ok) throw new Error(answer.error ?? response.statusText);
  return answer;
}

function toast(text, tone, link) {
  const note = Object.assign(document.createElement(link ? "a" : "p"), { textContent: text, className: "toast " + tone });
  if (link) note.href = link;
  note.onclick = () => note.remove();
  find("toasts").append(note);
  setTimeout(() => note.remove(), tone === "ok" ? 4000 : 15000);
}

// What the server last sent for each region that is marked as live.
const regions = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region, region.innerHTML]));
let refreshedAt = Date.now();

async function refresh() {
  refreshedAt = Date.now();
  const fresh = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  for (const [region, shown] of regions) {
    const next = fresh.getElementById(region.id)?.innerHTML ?? shown;
    const selection = getSelection();
    const isInUse = region.querySelector(":disabled") || (!selection.isCollapsed && selection.containsNode(region, true));
    if (next !== shown && !isInUse) replace(region, next);
  }
}

// Keeps the keyboard's place, and how far each table is scrolled.
function replace(region, html) {
  const controls = () => [...region.querySelectorAll("a, button")];
  const tables = () => [...region.querySelectorAll(".table")];
  const focus = controls().indexOf(document.activeElement);
  const scrolls = tables().map((table) => table.scrollLeft);
  regions.set(region, html);
  region.innerHTML = html;
  controls()[focus]?.focus({ preventScroll: true });
  tables().forEach((table, number) => (table.scrollLeft = scrolls[number] ?? 0));
}

async function listen(after) {
  try {
    const news = await call("GET", "/news?after=" + (after ?? ""));
    after = news.last;
    for (const alert of news.alerts) {
      const text = `${alert.closed_at ? "✓ " : ""}${alert.node}: ${alert.text}`;
      toast(text, alert.closed_at ? "ok" : alert.level, "/alerts/" + alert.id);
      if (window.Notification?.permission === "granted") new Notification("Towpath", { body: text, tag: alert.id });
    }
    if (news.alerts.length || (!document.hidden && Date.now() - refreshedAt >= REFRESH_EVERY)) await refresh();
    find("offline").hidden = true;
  } catch {
    find("offline").hidden = false;
  }
  setTimeout(listen, NEWS_EVERY, after);
}

const list = (text) => text.split(/[,，]/).map((part) => part.trim()).filter(Boolean);
const readers = {
  list,
  table: (text) => Object.fromEntries(list(text).map((pair) => pair.split("=").map((part) => part.trim()))),
  number: (text) => (Number.isNaN(Number(text)) ? text : Number(text)),
  flag: (text) => text === "true",
  exact: (text) => text,
  lines: (text) => text.split("\n"),
};

// An empty field is left out, unless the form is marked as whole.
function read(form, button) {
  const isSent = (field) => field.name && !field.disabled && ("whole" in form.dataset || field.value.trim());
  const fields = [...form.elements].filter(isSent);
  const value = (field) => readers[field.dataset.form]?.(field.value) ?? field.value.trim();
  return { ...JSON.parse(button.dataset.body ?? form.dataset.body ?? "{}"), ...Object.fromEntries(fields.map((field) => [field.name, value(field)])) };
}

function fill(form, values) {
  const write = (value) => {
    if (Array.isArray(value)) return value.join(", ");
    return typeof value === "object" ? Object.entries(value).map((pair) => pair.join("=")).join(", ") : value;
  };
  form.reset();
  for (const field of form.elements) if (field.name in values) field.value = write(values[field.name]);
  form.querySelector("output").value = "";
  showFieldsOfKind(form);
}

function showFieldsOfKind(form) {
  for (const label of form.querySelectorAll("[data-only]")) {
    label.hidden = label.control.disabled = !label.dataset.only.split(" ").includes(form.elements.kind.value);
  }
}

async function submit(form, button) {
  const [method, path] = (button.dataset.api ?? form.dataset.api).split(" ");
  const body = read(form, button);
  button.disabled = true;
  try {
    const answer = await call(method, path, body);
    if (!answer) return;
    if (button.dataset.show) {
      form.querySelector("output").value = "";
      return void (find(button.dataset.show).textContent = [answer.to.join(" "), ...answer.reasons].join("\n"));
    }
    const { secret } = answer;
    form.closest("dialog")?.close();
    form.reset();
    if (form.dataset.then) return location.assign(form.dataset.then);
    if (secret) {
      find("secret").querySelector("input").value = secret;
      find("secret").showModal();
    } else toast(words.done, "ok");
  } catch (error) {
    const output = form.querySelector("output");
    if (output) output.value = error.message;
    else toast(error.message, "critical");
  } finally {
    button.disabled = false;
  }
  await refresh();
}

function remember(name, value) {
  document.cookie = `towpath-${name}=${value}; Path=/; Max-Age=31536000; SameSite=Lax`;
}

const actions = {
  open(button) {
    const dialog = find(button.dataset.open);
    const form = dialog.querySelector("form");
    form.dataset.api = button.dataset.api ?? form.dataset.api;
    fill(form, JSON.parse(button.dataset.values ?? "{}"));
    dialog.showModal();
  },
  close: (button) => button.closest("dialog").close(),
  print: () => print(),
  allowNotifications: () => Notification.requestPermission(),
  language(button) {
    remember("language", button.dataset.language);
    location.assign(location.href.split("#")[0]);
  },
  switchTheme() {
    const root = document.documentElement.dataset;
    const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    remember("theme", (root.theme = isDark ? "light" : "dark"));
  },
};

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  for (const name in button?.dataset) actions[name]?.(button);
});
document.addEventListener("change", ({ target }) => {
  if (target.name === "kind") showFieldsOfKind(target.form);
  if (target.dataset.into && target.files[0]) {
    // Unlike Blob.text(), this honours a byte order mark.
    const reader = new FileReader();
    reader.onload = () => (target.form.elements[target.dataset.into].value = reader.result);
    reader.readAsText(target.files[0]);
  }
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (!("confirm" in form.dataset) || confirm(words.sure)) submit(form, event.submitter ?? form.querySelector(".primary"));
});
// On a phone the sections are one row that scrolls.
const section = document.querySelector(".side [aria-current]");
if (section) section.parentNode.scrollLeft = section.offsetLeft - 100;
if (words.csrf) listen();
