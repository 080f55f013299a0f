//! Headless Chromium, driven through chromedriver. Things are found by CSS selector.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::console::request;
use super::{Process, eventually};

/// WebDriver's code for that key.
const TAB: &str = "\u{e004}";

pub(crate) struct Browser {
    session: String,
    pub(crate) downloads: PathBuf,
    _driver: Process,
}

impl Browser {
    pub(crate) fn start(folder: &Path) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        // It picks a port that is free for IPv6, and exits if that is taken for IPv4.
        let mut driver = Process::spawn(folder, "chromedriver.log", &["chromedriver", "--port=0"]);
        let log = eventually("chromedriver to listen", || {
            if driver.has_ended() {
                driver = Process::spawn(folder, "chromedriver.log", &["chromedriver", "--port=0"]);
            }
            Some(driver.log())
                .filter(|log| log.contains("successfully on port "))
                .ok_or_else(|| driver.log())
        });
        let port = log
            .rsplit("on port ")
            .next()
            .unwrap()
            .split('.')
            .next()
            .unwrap();
        let found = Command::new("sh")
            .args(["-c", "command -v chromium"])
            .output()
            .unwrap()
            .stdout;
        let mut arguments = Vec::from(
            [
                "--headless",
                "--disable-gpu",
                "--disable-dev-shm-usage",
                "--disable-quic",
                "--no-proxy-server",
                "--window-size=1360,900",
            ]
            .map(String::from),
        );
        arguments.extend(
            ["background-networking", "component-update", "sync"]
                .map(|what| format!("--disable-{what}")),
        );
        arguments.extend(
            rustix::process::geteuid()
                .is_root()
                .then(|| "--no-sandbox".into()),
        );
        let options = json!({
            "binary": String::from_utf8(found).unwrap().trim(),
            "args": arguments,
            "prefs": { "download.default_directory": folder, "intl.accept_languages": "en" },
        });
        let wanted =
            json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            downloads: folder.into(),
            _driver: driver,
        };
        let made = browser
            .call(
                "POST",
                "",
                json!({ "capabilities": { "alwaysMatch": wanted } }),
            )
            .unwrap();
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let body = if method == "POST" {
            body.to_string()
        } else {
            String::new()
        };
        let response = request(method, &format!("{}{path}", self.session), &[], body)
            .map_err(|error| error.to_string())?;
        let value = response.json()["value"].take();
        if response.status == 200 {
            Ok(value)
        } else {
            Err(value["message"].to_string())
        }
    }

    /// It looks for the element anew at each try, since the page replaces its live parts.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(selector, || {
            let found = self.call(
                "POST",
                "/element",
                json!({ "using": "css selector", "value": selector }),
            )?;
            let id = found
                .as_object()
                .unwrap()
                .values()
                .next()
                .unwrap()
                .as_str()
                .unwrap();
            self.call("POST", &format!("/element/{id}/{action}"), body.clone())
        });
    }

    pub(crate) fn open(&self, url: &str) {
        self.call("POST", "/url", json!({ "url": url })).unwrap();
    }

    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// A newline presses Enter.
    #[track_caller]
    pub(crate) fn write(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(
            selector,
            "value",
            json!({ "text": text.replace('\n', "\u{e007}") }),
        );
    }

    pub(crate) fn run(&self, script: &str) -> Value {
        self.call(
            "POST",
            "/execute/sync",
            json!({ "script": script, "args": [] }),
        )
        .unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, selector: &str, text: &str) {
        let script = json!({ "script": "return document.querySelector(arguments[0])?.innerText", "args": [selector] });
        eventually(text, || {
            match self.call("POST", "/execute/sync", script.clone())? {
                Value::String(shown) if shown.contains(text) => Ok(()),
                other => Err(other.to_string()),
            }
        });
    }

    /// Waits until the script returns true.
    #[track_caller]
    pub(crate) fn wait_until(&self, script: &str) {
        eventually(script, || {
            match self.call(
                "POST",
                "/execute/sync",
                json!({ "script": script, "args": [] }),
            )? {
                Value::Bool(true) => Ok(()),
                other => Err(other.to_string()),
            }
        });
    }

    /// Fills in the login page, which must be open, and waits for the page behind it.
    #[track_caller]
    pub(crate) fn log_in(&self, name: &str, password: &str) {
        self.write("[name=name]", name);
        self.write("[name=password]", &format!("{password}\n"));
        self.wait_until(
            "return document.readyState === 'complete' && 'csrf' in document.body.dataset",
        );
    }

    /// Agrees to the console's question, which must contain `text`.
    #[track_caller]
    pub(crate) fn confirm(&self, text: &str) {
        self.wait_for("#confirm[open]", text);
        self.click("#confirm [value=yes]");
    }

    /// Cancels the console's question, which must contain `text`.
    #[track_caller]
    pub(crate) fn decline(&self, text: &str) {
        self.wait_for("#confirm[open]", text);
        self.click("#confirm [value=no]");
    }

    /// Waits for `text` beside the field of this name, in the form that `form` selects.
    #[track_caller]
    pub(crate) fn wait_for_mistake(&self, form: &str, field: &str, text: &str) {
        self.wait_for(&format!("{form} [name={field}] + .mistake"), text);
    }

    /// Chooses a file in a file input.
    #[track_caller]
    pub(crate) fn upload(&self, selector: &str, file: &Path) {
        self.act(selector, "value", json!({ "text": file }));
    }

    #[track_caller]
    pub(crate) fn focus(&self, selector: &str) {
        self.wait_until(&format!(
            "const wanted = document.querySelector({}); wanted?.focus(); return document.activeElement === wanted",
            json!(selector)
        ));
    }

    /// Presses a key wherever the focus is: Enter, Tab, Escape, Space, or a character.
    pub(crate) fn press(&self, key: &str) {
        let code = match key {
            "Enter" => "\u{e007}",
            "Tab" => TAB,
            "Escape" => "\u{e00c}",
            "Space" => " ",
            character => character,
        };
        let steps =
            json!([{ "type": "keyDown", "value": code }, { "type": "keyUp", "value": code }]);
        self.perform(json!({ "type": "key", "id": "keyboard", "actions": steps }));
    }

    /// Moves the mouse onto the element, and leaves it there.
    #[track_caller]
    pub(crate) fn point_at(&self, selector: &str) {
        self.wait_for(selector, "");
        let middle = self.run(&format!(
            "const wanted = document.querySelector({});
             wanted.scrollIntoView({{ block: 'nearest' }});
             const box = wanted.getBoundingClientRect();
             return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round)",
            json!(selector)
        ));
        let steps = json!([{ "type": "pointerMove", "x": middle[0], "y": middle[1] }]);
        self.perform(json!({ "type": "pointer", "id": "mouse", "actions": steps }));
    }

    /// Clicks wherever the mouse is.
    pub(crate) fn click_here(&self) {
        let steps =
            json!([{ "type": "pointerDown", "button": 0 }, { "type": "pointerUp", "button": 0 }]);
        self.perform(json!({ "type": "pointer", "id": "mouse", "actions": steps }));
    }

    fn perform(&self, device: Value) {
        self.call("POST", "/actions", json!({ "actions": [device] }))
            .unwrap();
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call(
            "POST",
            "/goog/cdp/execute",
            json!({ "cmd": command, "params": parameters }),
        )
        .unwrap()
    }

    /// In CSS pixels. A narrow screen is a phone's.
    pub(crate) fn set_width(&self, width: u32) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600 });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    pub(crate) fn emulate_phone(&self) {
        self.set_width(380);
    }

    /// Chooses `en` or `zh`, and loads the console's page that is open again.
    pub(crate) fn set_language(&self, language: &str) {
        self.run(&format!(
            "document.cookie = 'towpath-language={language}; Path=/'"
        ));
        self.call("POST", "/refresh", json!({})).unwrap();
    }

    /// Fails if the page, or anything in it, has content off to the side.
    #[track_caller]
    pub(crate) fn assert_fits(&self) {
        let too_wide = self.run(
            "const frames = document.querySelectorAll('html, nav, .card, .table, dialog[open]');
             return [...frames].filter((frame) => frame.scrollWidth > frame.clientWidth + 1)
                 .map((frame) => `${location.pathname}: ${frame.tagName} #${frame.id} .${frame.className}`)",
        );
        assert_eq!(too_wide, json!([]));
    }

    /// Checks that the open page fits in both languages and at both widths, and leaves it in English and wide.
    #[track_caller]
    pub(crate) fn look_over(&self, name: &str) {
        for (language, width) in [("zh", 390), ("zh", 1280), ("en", 390), ("en", 1280)] {
            self.set_width(width);
            self.set_language(language);
            self.wait_for("main", "");
            self.screenshot(&format!("{name}-{language}-{width}"));
            self.assert_fits();
        }
    }

    /// Fails if the Tab key does not reach every control that the open page shows, or leaves one unmarked.
    #[track_caller]
    pub(crate) fn assert_tab_reaches_all(&self) {
        // A refresh replaces elements, so each is known by what it does.
        let count = self.run(
            "const all = 'a[href], button, input, select, textarea, summary, [data-open], [data-api]:not(form)';
             const name = (one) => [one.tagName, one.getAttribute('href'), one.name, one.dataset.open].join(' ');
             window.shown = () => [...document.querySelectorAll(all)]
                 .filter((one) => one.checkVisibility() && !one.disabled && one.type !== 'radio').map(name);
             window.unreached = new Set(shown());
             document.addEventListener('keyup', ({ target }) => {
                 const style = getComputedStyle(target);
                 if (style.outlineStyle !== 'none' || style.boxShadow !== 'none') unreached.delete(name(target));
             });
             return shown().length",
        );
        let tab = [
            json!({ "type": "keyDown", "value": TAB }),
            json!({ "type": "keyUp", "value": TAB }),
        ];
        // The parts of a date are stops of their own.
        let steps = vec![tab; count.as_u64().unwrap() as usize + 20].concat();
        self.perform(json!({ "type": "key", "id": "keyboard", "actions": steps }));
        let unreached = self.run("return shown().filter((one) => unreached.has(one))");
        assert_eq!(
            unreached,
            json!([]),
            "{}",
            self.run("return location.pathname")
        );
    }

    /// Saves the whole page as `<name>.png` in the folder `TOWPATH_TEST_SCREENSHOTS`, if that is set.
    pub(crate) fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("TOWPATH_TEST_SCREENSHOTS") else {
            return;
        };
        let has_dialog = self.run("return document.querySelector('dialog[open]') !== null") == true;
        let picture = self.devtools(
            "Page.captureScreenshot",
            json!({ "captureBeyondViewport": !has_dialog }),
        );
        let png = BASE64_STANDARD
            .decode(picture["data"].as_str().unwrap())
            .unwrap();
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), png).unwrap();
    }

    pub(crate) fn print(&self) -> Vec<u8> {
        BASE64_STANDARD
            .decode(
                self.call("POST", "/print", json!({}))
                    .unwrap()
                    .as_str()
                    .unwrap(),
            )
            .unwrap()
    }

    /// Scripts that failed, and what the page's policy refused to load.
    pub(crate) fn errors(&self) -> Vec<Value> {
        let all = self
            .call("POST", "/se/log", json!({ "type": "browser" }))
            .unwrap();
        all.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.call("DELETE", "", Value::Null);
    }
}
