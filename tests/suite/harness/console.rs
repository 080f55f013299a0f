//! An HTTP client, for a monitor's console and API.

use reqwest::Method;
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use serde_json::Value;

use super::{Node, eventually};

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Response {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn expect(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.text().contains(text),
            "wanted {status} and {text:?}, got {} and {}",
            self.status,
            self.text()
        );
        self
    }
}

pub(super) fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: String,
) -> reqwest::Result<Response> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .tls_certs_only([])
        .build()?;
    let request = client
        .request(Method::from_bytes(method.as_bytes()).unwrap(), url)
        .body(body);
    let request = headers.iter().fold(request, |request, (name, value)| {
        request.header(*name, *value)
    });
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let response = request.send().await?;
            Ok(Response {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                body: response.bytes().await?.into(),
            })
        })
}

#[derive(Clone)]
pub(crate) struct Console {
    pub(crate) url: String,
    pub(crate) token: String,
}

impl Console {
    /// With a new token for an admin.
    pub(crate) fn of(monitor: &Node) -> Self {
        Self::with_role(monitor, "admin")
    }

    /// The API of the mailbox that has this token.
    pub(crate) fn of_mailbox(node: &Node, token: &str) -> Self {
        Self {
            url: format!("http://{}", node.listener("letters")),
            token: token.into(),
        }
    }

    /// The API of the share that has this token.
    pub(crate) fn of_share(node: &Node, token: &str) -> Self {
        Self {
            url: format!("http://{}", node.server()),
            token: token.into(),
        }
    }

    pub(crate) fn with_role(monitor: &Node, role: &str) -> Self {
        let address = monitor.listener("the console");
        let token = monitor
            .run(&["admin", "token", role, "--role", role])
            .expect(0, "towpath_")
            .out
            .trim()
            .to_owned();
        Self {
            url: format!("http://{address}"),
            token,
        }
    }

    /// With no credentials but these headers.
    pub(crate) fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Response {
        request(method, &format!("{}{path}", self.url), headers, body.into()).unwrap()
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: Value) -> Response {
        let headers = [
            ("authorization", &*format!("Bearer {}", self.token)),
            ("content-type", "application/json"),
        ];
        self.send(
            method,
            &format!("/api/v1{path}"),
            &headers,
            &body.to_string(),
        )
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null).expect(200, "").json()
    }

    #[track_caller]
    pub(crate) fn post(&self, path: &str, body: Value) -> Value {
        let response = self.call("POST", path, body);
        assert!(response.status < 300, "{path}: {}", response.text());
        response.json()
    }

    #[track_caller]
    pub(crate) fn page(&self, path: &str, language: &str) -> String {
        let headers = [
            ("authorization", &*format!("Bearer {}", self.token)),
            ("accept-language", language),
        ];
        self.send("GET", path, &headers, "")
            .expect(200, "</html>")
            .text()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(path, || {
            let answer = self.call("GET", path, Value::Null).json();
            if holds(&answer) {
                Ok(answer)
            } else {
                Err(answer.to_string())
            }
        })
    }

    /// Waits for an open alert on this metric.
    #[track_caller]
    pub(crate) fn wait_alert(&self, metric: &str) -> Value {
        self.wait_for(&format!("/alerts?open=true&metric={metric}"), |open| {
            open[0].is_object()
        })[0]
            .clone()
    }
}
