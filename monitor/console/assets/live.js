// Polls the monitor, shows new alerts, and refreshes the regions that have `data-live`. A refresh
// never changes what a click or Enter would hit: such content is held back until that is safe.
import { call, find, toast } from "./page.js";
import { fitTables } from "./tables.js";

const NEWS_EVERY = 2000;
const REFRESH_EVERY = 5000;
const TIMEOUT = 30000;
const CONTROLS = "a, button, summary";

// The HTML that each region shows, as the server sent it.
const regions = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region, region.innerHTML]));
// Newer HTML that is held back, because its region is in use or it would put something else under
// the pointer.
const held = new Map();
let refreshedAt = Date.now();
let latestRefresh = 0;
// The position of the pointer. After a click it is null until the pointer moves, so that the
// click's result is shown.
let pointer = null;
let clickedAt = null;
let isPressed = false;

// Returns a text that is the same for two controls if they do the same to the same thing. It finds
// a control again after a refresh.
export function identity(control) {
  const form = control.closest("form");
  const row = control.closest("[data-id]")?.dataset.id;
  const hidden = [...(form?.querySelectorAll("input[type=hidden]") ?? [])].map((input) => input.value);
  const { open, api, body, values } = control.dataset;
  const target = control.getAttribute("href") ?? control.textContent;
  return JSON.stringify([row ?? values, target, open, api, body, form?.dataset.api, form?.dataset.body, hidden]);
}

function withIdentity(root, wanted) {
  return [...root.querySelectorAll(CONTROLS)].find((control) => identity(control) === wanted);
}

// Gives the focus to the control with this identity. If the control is gone, the region takes the
// focus, and Enter does nothing there.
export function refocus(region, wanted) {
  const control = withIdentity(region, wanted);
  if (!control) region.tabIndex = -1;
  (control ?? region).focus({ preventScroll: true });
}

// Returns the identity of the control under the pointer, or else of the first button in the row
// under it.
function aimedAt() {
  const element = pointer && document.elementFromPoint(pointer.x, pointer.y);
  const control = element?.closest(CONTROLS) ?? element?.closest("tr, li")?.querySelector("button");
  return control ? identity(control) : null;
}

function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(region, true);
  const isTypedIn = region.contains(document.activeElement) && document.activeElement.matches("input, select, textarea");
  return isPressed || isSelected || isTypedIn || region.querySelector("[aria-busy], dialog[open]");
}

// Shows `html` in the region, unless that would move or replace what the pointer is aimed at.
function replace(region, html) {
  const focused = region.contains(document.activeElement) ? identity(document.activeElement) : null;
  const unfolded = [...region.querySelectorAll("details[open] > summary")].map(identity);
  const aim = aimedAt();
  const before = [...region.childNodes];
  const scrolled = scrollY;
  region.innerHTML = html;
  for (const summary of unfolded) withIdentity(region, summary)?.parentNode.setAttribute("open", "");
  fitTables(region);
  const newAim = aimedAt();
  const isSimplyGone = !newAim && !withIdentity(document, aim);
  if (aim && newAim !== aim && !isSimplyGone) {
    region.replaceChildren(...before);
    fitTables(region);
    scrollTo(scrollX, scrolled);
    held.set(region, html);
  } else {
    regions.set(region, html);
  }
  if (focused) refocus(region, focused);
}

function show(contents) {
  held.clear();
  for (const [region, html] of contents) {
    if (html === regions.get(region)) continue;
    if (isInUse(region)) held.set(region, html);
    else replace(region, html);
  }
  find("held").hidden = held.size === 0;
}

export async function refresh() {
  refreshedAt = Date.now();
  const number = ++latestRefresh;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  // An answer that a later one has overtaken would bring back old content.
  if (number !== latestRefresh) return;
  const found = [...regions.keys()].filter((region) => fresh.getElementById(region.id));
  show(found.map((region) => [region, fresh.getElementById(region.id).innerHTML]));
  find("stale").hidden = found.length === regions.size;
}

function announce(alert) {
  // An alert that has "ended" is no longer watched, and its fault may last.
  const hasRecovered = alert.closed_at && alert.state !== "ended";
  const text = `${hasRecovered ? "✓ " : ""}${alert.node}: ${alert.text}`;
  const closedTone = hasRecovered ? "ok" : "plain";
  toast(text, alert.closed_at ? closedTone : alert.level, "/alerts/" + alert.id);
  if (window.Notification?.permission === "granted") new Notification("Towpath", { body: text, tag: alert.id });
}

export async function listen(after) {
  try {
    const news = await call("GET", "/news?after=" + (after ?? ""), undefined, AbortSignal.timeout(TIMEOUT));
    after = news.last;
    news.alerts.forEach(announce);
    const isDue = !document.hidden && Date.now() - refreshedAt >= REFRESH_EVERY;
    if (news.alerts.length || isDue) await refresh();
    find("offline").hidden = true;
  } catch {
    find("offline").hidden = false;
  }
  setTimeout(listen, NEWS_EVERY, after);
}

let heldTimer;
function aim(point) {
  const before = held.size ? aimedAt() : null;
  pointer = point;
  if (!held.size || aimedAt() === before) return;
  clearTimeout(heldTimer);
  heldTimer = setTimeout(() => show([...held]), 300);
}

document.addEventListener("pointermove", ({ clientX: x, clientY: y, buttons }) => {
  isPressed = buttons !== 0;
  if (clickedAt && Math.hypot(x - clickedAt.x, y - clickedAt.y) < 8) return;
  clickedAt = null;
  aim({ x, y });
});
document.addEventListener("pointerdown", () => (isPressed = true));
document.addEventListener("pointercancel", () => (isPressed = false));
document.addEventListener("pointerup", ({ clientX: x, clientY: y }) => {
  isPressed = false;
  clickedAt = { x, y };
  pointer = null;
});
document.addEventListener("keydown", () => {
  isPressed = false;
  aim(null);
});
document.documentElement.addEventListener("pointerleave", () => aim(null));
