// The filters of every list: shows their mistakes, exports the list by the filters as they are
// typed, and continues a search that takes long.
import { call, toast } from "./page.js";
import { clearMistakes, showMistake } from "./fields.js";
import { fitTables } from "./tables.js";

const PAGE_ROWS = 50;
const form = document.querySelector("form.filters:not([data-api])");

// Puts each mistaken filter back into its field, with the mistake beside it. The server has made
// the page without those filters, so the results are not what was asked for, and are hidden.
function showMistakesOfPage() {
  for (const note of document.querySelectorAll("[data-mistake-in]")) {
    const field = form?.elements[note.dataset.mistakeIn];
    if (field?.offsetParent) {
      field.value = note.dataset.typed;
      showMistake(field, note.textContent);
      note.remove();
    }
    const last = form?.nextElementSibling ? form : form?.closest(".card");
    for (let result = last?.nextElementSibling; result; result = result.nextElementSibling) {
      if (!result.matches("dialog, footer")) result.hidden = true;
    }
  }
}

// Downloads an export. A download cannot show why it was refused, so the filters are first tried on
// the list itself.
async function exportAsTyped(link) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
  clearMistakes(form);
  try {
    await call("GET", `/${link.dataset.export}?limit=1&${query}`);
    const download = document.createElement("a");
    download.href = `${link.pathname}?${query}`;
    download.download = "";
    download.click();
  } catch (refusal) {
    const field = form.elements[refusal.answer?.field];
    if (field) showMistake(field, refusal.message);
    else toast(refusal.message, "critical");
  }
}

// Continues an unfinished search until the page is full. The server searches only for a moment, and
// then says how far it came.
async function searchOn() {
  let paging = document.querySelector("[data-unfinished]");
  if (!paging || paging.hidden || !paging.offsetParent) return;
  const table = paging.parentNode.querySelector("table");
  const body = table.tBodies[0];
  const found = (root) => [...root.querySelectorAll("tbody > tr")].filter((row) => !row.querySelector(".empty"));
  while ("unfinished" in paging.dataset && found(table).length < PAGE_ROWS) {
    paging.ariaBusy = "true";
    const response = await fetch(paging.querySelector("a.more").href).catch(() => null);
    const page = new DOMParser().parseFromString(response?.ok ? await response.text() : "", "text/html");
    const next = page.querySelector(".paging");
    paging.ariaBusy = null;
    // If the request failed, the note of how far the search came stays, with its link.
    if (!next) return;
    body.append(...found(next.parentNode));
    next.querySelector(".newest")?.remove();
    const hadFocus = paging.contains(document.activeElement);
    paging.replaceWith(next);
    paging = next;
    if (hadFocus) paging.querySelector("a.more")?.focus();
    const empty = body.querySelector(".empty");
    if (found(table).length) empty?.parentNode.remove();
    else if (!("unfinished" in paging.dataset)) empty.textContent = empty.firstElementChild.dataset.finished;
    fitTables(paging.parentNode);
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-export]");
  if (!link || !form) return;
  event.preventDefault();
  exportAsTyped(link);
});
showMistakesOfPage();
searchOn();
