// The pages come from the server. The scripts keep them fresh, and turn their forms into calls of the API.
import { words } from "./page.js";
import { fitTables } from "./tables.js";
import { listen } from "./live.js";
import "./filters.js";
import { openDialog } from "./forms.js";

function remember(name, value) {
  document.cookie = `towpath-${name}=${value}; Path=/; Max-Age=31536000; SameSite=Lax`;
}

// What a button does, by the name of its data attribute.
const actions = {
  open: openDialog,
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
    root.theme = isDark ? "light" : "dark";
    remember("theme", root.theme);
  },
};

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  for (const name in button?.dataset) actions[name]?.(button);
});

fitTables(document);
addEventListener("resize", () => fitTables(document));
if (words.csrf) listen();
