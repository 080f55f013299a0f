// The entry point of the console's scripts. The server renders the pages. The scripts keep them up
// to date (live.js), turn their forms into calls of the API (forms.js, fields.js), help with the
// filters of lists (filters.js), and fit tables to the screen (tables.js).
import { words } from "./page.js";
import { fitTables } from "./tables.js";
import { listen } from "./live.js";
import "./filters.js";
import { openDialog } from "./forms.js";

function remember(name, value) {
  document.cookie = `towpath-${name}=${value}; Path=/; Max-Age=31536000; SameSite=Lax`;
}

// The actions of buttons. A button runs the one that is named like one of its data attributes.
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
