//! Headless Chromium, driven through chromedriver. Things are found by CSS selector.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Process, console::request, eventually};

pub(crate) struct Browser {
    session: String,
    pub(crate) downloads: PathBuf,
    _driver: Process,
}

impl Browser {
    pub(crate) fn start(folder: &Path) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        let driver = Process::spawn(folder, "chromedriver.log", &["chromedriver", "--port=0"]);
        let log = driver.wait_for("successfully on port ");
        let port = log.rsplit("on port ").next().unwrap().split('.').next().unwrap();
        let found = Command::new("sh").args(["-c", "command -v chromium"]).output().unwrap().stdout;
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
            ["background-networking", "component-update", "sync"].map(|what| format!("--disable-{what}")),
        );
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({
            "binary": String::from_utf8(found).unwrap().trim(),
            "args": arguments,
            "prefs": { "download.default_directory": folder, "intl.accept_languages": "en" },
        });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            downloads: folder.into(),
            _driver: driver,
        };
        let made = browser.call("POST", "", json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let body = if method == "POST" { body.to_string() } else { String::new() };
        let response = request(method, &format!("{}{path}", self.session), &[], body)
            .map_err(|error| error.to_string())?;
        let value = response.json()["value"].take();
        if response.status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
    }

    /// It looks for the element anew at each try, since the page replaces its live parts.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(selector, || {
            let found =
                self.call("POST", "/element", json!({ "using": "css selector", "value": selector }))?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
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
        self.act(selector, "value", json!({ "text": text.replace('\n', "\u{e007}") }));
    }

    pub(crate) fn run(&self, script: &str) -> Value {
        self.call("POST", "/execute/sync", json!({ "script": script, "args": [] })).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, selector: &str, text: &str) {
        let script =
            json!({ "script": "return document.querySelector(arguments[0])?.innerText", "args": [selector] });
        eventually(text, || match self.call("POST", "/execute/sync", script.clone())? {
            Value::String(shown) if shown.contains(text) => Ok(()),
            other => Err(other.to_string()),
        });
    }

    pub(crate) fn emulate_phone(&self) {
        let screen = json!({ "width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": true });
        self.call(
            "POST",
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen }),
        )
        .unwrap();
    }

    pub(crate) fn print(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(self.call("POST", "/print", json!({})).unwrap().as_str().unwrap()).unwrap()
    }

    /// Scripts that failed, and what the page's policy refused to load.
    pub(crate) fn errors(&self) -> Vec<Value> {
        let all = self.call("POST", "/se/log", json!({ "type": "browser" })).unwrap();
        all.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.call("DELETE", "", Value::Null);
    }
}
