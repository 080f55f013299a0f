// What the other scripts share: the page's phrases, its messages and questions, and calls of the API.

// The phrases that the scripts need. The server puts them on the body, in the user's language.
export const words = document.body.dataset;
export const find = (id) => document.getElementById(id);

export function toast(text, tone, link) {
  const note = document.createElement(link ? "a" : "p");
  note.textContent = text;
  note.className = "toast " + tone;
  if (link) note.href = link;
  note.onclick = () => note.remove();
  find("toasts").append(note);
  setTimeout(() => note.remove(), tone === "ok" ? 6000 : 15000);
}

// Asks a question in a dialog, and resolves to whether the user agreed. `action` labels the button
// that agrees.
export function ask(question, action) {
  const dialog = find("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

// The error of a call that failed. `answer` is the API's JSON, which may name the form's `field`
// that is at fault.
export class Refusal extends Error {
  constructor(status, answer) {
    super(answer.error);
    this.status = status;
    this.answer = answer;
  }
}

export async function call(method, path, body, signal) {
  const headers = { "content-type": "application/json", "x-csrf-token": words.csrf };
  const unreachable = new Refusal(0, { error: words.unreachable });
  const request = { method, headers, body: JSON.stringify(body), signal };
  const response = await fetch("/api/v1" + path, request).catch(() => Promise.reject(unreachable));
  // When the session has ended, a reload leads to the login page. It must not take away a secret
  // that is shown only once.
  if (response.status === 401 && !find("secret")?.open) location.reload();
  const answer = (await response.json().catch(() => null)) ?? {};
  if (response.ok) return answer;
  // An error without a text comes from a proxy in front of the monitor.
  throw answer.error ? new Refusal(response.status, answer) : unreachable;
}
