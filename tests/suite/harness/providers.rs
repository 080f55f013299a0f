//! Strict stand-ins for the providers of pages, on one local port. They refuse what the real ones are
//! documented to refuse, and share no code with Towpath.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use aws_lc_rs::{digest, hmac};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::eventually;

/// What a channel's `secret` or key must be.
const SECRET: &str = "s3cret-of-the-stand-in";

type Answer = (u16, Value);

#[derive(Default)]
struct State {
    /// By kind: each page that was taken, after its recipient.
    taken: BTreeMap<&'static str, Vec<String>>,
    /// By kind: what the next requests are answered with instead.
    scripts: BTreeMap<&'static str, VecDeque<Answer>>,
    is_down: bool,
    refused: usize,
    /// How many tokens were fetched, and how many of them are revoked.
    tokens: usize,
    revoked: usize,
    nonces: HashSet<String>,
}

pub(crate) struct Providers {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
    _runtime: tokio::runtime::Runtime,
}

struct Request {
    method: Method,
    path: String,
    query: BTreeMap<String, String>,
    headers: HeaderMap,
    text: String,
    json: Value,
}

fn pairs(text: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes())
        .into_owned()
        .collect()
}

fn code(errcode: i64) -> Answer {
    (
        200,
        json!({ "errcode": errcode, "errmsg": format!("hint: {SECRET}") }),
    )
}

fn sign(text: &str) -> String {
    hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()),
        text.as_bytes(),
    ))
}

impl Providers {
    pub(crate) const SECRET: &str = SECRET;

    pub(crate) fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let (url, state) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Arc::<Mutex<State>>::default(),
        );
        let shared = state.clone();
        let serve = move |method, uri: Uri, headers, text: String| {
            let (query, json) = (
                pairs(uri.query().unwrap_or_default()),
                serde_json::from_str(&text).unwrap_or_default(),
            );
            let (status, body) = shared.lock().unwrap().answer(&Request {
                method,
                path: uri.path().into(),
                query,
                headers,
                text,
                json,
            });
            std::future::ready((StatusCode::from_u16(status).unwrap(), body.to_string()))
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Self {
            url,
            state,
            _runtime: runtime,
        }
    }

    /// A channel that is named after its kind: robot, app, wechat, aliyun, twilio or hook.
    pub(crate) fn channel(&self, name: &str, keys: &str) -> String {
        let (kind, path, own) = match name {
            "robot" => (
                "wecom-robot",
                format!("/cgi-bin/webhook/send?key={SECRET}"),
                "",
            ),
            "app" => (
                "wecom-app",
                String::new(),
                "corp_id = 'corp'\nagent_id = 1000002",
            ),
            "wechat" => (
                "wechat-official",
                String::new(),
                "app_id = 'wx1'\ntemplate = 'T1'\nfields = { thing1 = 'text', character_string2 = 'node' }",
            ),
            "aliyun" => (
                "aliyun-sms",
                String::new(),
                "key_id = 'id'\nsign_name = '测试'\ntemplate = 'SMS_1'\nfields = { host = 'node', msg = 'text' }",
            ),
            "twilio" => (
                "twilio-sms",
                String::new(),
                "account = 'AC1'\nfrom = '+15005550006'",
            ),
            _ => ("webhook", "/hook".into(), ""),
        };
        let secret = if name == "robot" {
            String::new()
        } else {
            format!("secret = '{SECRET}'")
        };
        format!(
            "[[channel]]\nname = '{name}'\nkind = '{kind}'\nurl = '{}{path}'\n{secret}\n{own}\n{keys}\n",
            self.url
        )
    }

    pub(crate) fn script(&self, kind: &'static str, answers: impl IntoIterator<Item = Answer>) {
        self.state
            .lock()
            .unwrap()
            .scripts
            .entry(kind)
            .or_default()
            .extend(answers);
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }

    /// How many requests were answered by a script, or while it was down.
    pub(crate) fn refused(&self) -> usize {
        self.state.lock().unwrap().refused
    }

    /// Returns how many have been fetched.
    pub(crate) fn revoke_tokens(&self) -> usize {
        let mut state = self.state.lock().unwrap();
        state.revoked = state.tokens;
        state.tokens
    }

    pub(crate) fn taken(&self, kind: &str) -> Vec<String> {
        self.state
            .lock()
            .unwrap()
            .taken
            .get(kind)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until so many pages hold this text, and returns all pages.
    #[track_caller]
    pub(crate) fn wait_for(&self, kind: &str, count: usize, text: &str) -> Vec<String> {
        eventually(text, || {
            let taken = self.taken(kind);
            if taken.iter().filter(|page| page.contains(text)).count() >= count {
                Ok(taken)
            } else {
                Err(taken)
            }
        })
    }

    /// Waits for the last of these pages. There are no others, and each holds its text.
    #[track_caller]
    pub(crate) fn expect(&self, kind: &str, texts: &[&str]) -> Vec<String> {
        let last = texts[texts.len() - 1];
        let taken = self.wait_for(
            kind,
            texts.iter().filter(|text| text.contains(last)).count(),
            last,
        );
        assert!(
            taken.len() == texts.len()
                && taken
                    .iter()
                    .zip(texts)
                    .all(|(page, text)| page.contains(text)),
            "wanted {texts:#?}, got {taken:#?}"
        );
        taken
    }
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn is_json_post(&self) -> bool {
        self.method == Method::POST
            && self.header("content-type") == "application/json"
            && self.json.is_object()
    }
}

/// The page that was taken, with the answer, or the refusal.
type Verdict = Result<(String, Answer), Answer>;

fn require(holds: bool, otherwise: Answer) -> Result<(), Answer> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl State {
    fn answer(&mut self, request: &Request) -> Answer {
        let (kind, judge): (_, fn(&mut Self, &Request) -> Verdict) = match request.path.as_str() {
            "/cgi-bin/gettoken" | "/cgi-bin/stable_token" => return self.token(request),
            "/cgi-bin/webhook/send" => ("robot", Self::robot),
            "/cgi-bin/message/send" => ("app", Self::app),
            "/cgi-bin/message/template/send" => ("wechat", Self::wechat),
            "/" => ("aliyun", Self::aliyun),
            "/2010-04-01/Accounts/AC1/Messages.json" => ("twilio", Self::twilio),
            "/hook" => ("hook", Self::hook),
            "/beat" => ("beat", |_, _| Ok(("beat".into(), (200, Value::Null)))),
            _ => return (404, Value::Null),
        };
        if let Some(answer) = self
            .is_down
            .then_some((503, Value::Null))
            .or_else(|| self.scripts.get_mut(kind)?.pop_front())
        {
            self.refused += 1;
            return answer;
        }
        judge(self, request).map_or_else(std::convert::identity, |(page, answer)| {
            self.taken.entry(kind).or_default().push(page);
            answer
        })
    }

    fn token(&mut self, request: &Request) -> Answer {
        let stable = json!({ "grant_type": "client_credential", "appid": "wx1", "secret": SECRET, "force_refresh": false });
        let mut answer = match request.path.as_str() {
            "/cgi-bin/gettoken" if request.parameter("corpid") != "corp" => return code(40013),
            "/cgi-bin/gettoken" if request.parameter("corpsecret") != SECRET => return code(40001),
            "/cgi-bin/gettoken" => json!({ "errcode": 0, "errmsg": "ok" }),
            _ if request.is_json_post() && request.json == stable => json!({}),
            _ => return code(40125),
        };
        self.tokens += 1;
        (answer["access_token"], answer["expires_in"]) =
            (format!("T{}", self.tokens).into(), 7200.into());
        (200, answer)
    }

    fn check_token(&self, request: &Request) -> Result<(), Answer> {
        let number = request
            .parameter("access_token")
            .strip_prefix('T')
            .and_then(|number| number.parse().ok());
        require(
            number.is_some_and(|number| (self.revoked + 1..=self.tokens).contains(&number)),
            code(40014),
        )?;
        require(request.is_json_post(), code(47001))
    }

    fn content(request: &Request) -> Result<&str, Answer> {
        let content = request.json["text"]["content"]
            .as_str()
            .filter(|text| !text.is_empty())
            .ok_or(code(44004))?;
        require(
            request.is_json_post() && request.json["msgtype"] == "text",
            code(40008),
        )?;
        require(content.len() <= 2048, code(40058)).map(|()| content)
    }

    fn robot(&mut self, request: &Request) -> Verdict {
        require(request.parameter("key") == SECRET, code(93000))?;
        Ok((Self::content(request)?.into(), code(0)))
    }

    fn app(&mut self, request: &Request) -> Verdict {
        self.check_token(request)?;
        require(request.json["agentid"] == 1_000_002, code(40056))?;
        let user = request.json["touser"].as_str().ok_or(code(82001))?;
        require(
            user != "Stranger",
            (
                200,
                json!({ "errcode": 0, "errmsg": "ok", "invaliduser": "stranger" }),
            ),
        )?;
        Ok((
            format!("{user} {}", Self::content(request)?),
            (
                200,
                json!({ "errcode": 0, "invaliduser": "", "msgid": "m" }),
            ),
        ))
    }

    fn wechat(&mut self, request: &Request) -> Verdict {
        self.check_token(request)?;
        require(request.json["template_id"] == "T1", code(40037))?;
        let [thing, string] = ["thing1", "character_string2"].map(|name| {
            request.json["data"][name]["value"]
                .as_str()
                .unwrap_or_default()
        });
        let fits = (1..=20).contains(&thing.chars().count())
            && !thing.contains('\n')
            && string.is_ascii()
            && (1..=32).contains(&string.len());
        require(fits, code(47003))?;
        let page = format!(
            "{} {string} {thing}",
            request.json["touser"].as_str().ok_or(code(40003))?
        );
        Ok((
            page,
            (
                200,
                json!({ "errcode": 0, "errmsg": "ok", "msgid": 3_557_254_367_693_750_277_u64 }),
            ),
        ))
    }

    fn aliyun(&mut self, request: &Request) -> Verdict {
        let refusal = |status, code: &str| {
            (
                status,
                json!({ "Code": code, "Message": "refused", "RequestId": "r" }),
            )
        };
        let sha256 = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
        let rest = request
            .header("authorization")
            .strip_prefix("ACS3-HMAC-SHA256 Credential=id,SignedHeaders=");
        let (names, signature) = rest
            .and_then(|rest| rest.split_once(",Signature="))
            .ok_or(refusal(404, "InvalidAccessKeyId.NotFound"))?;
        let escaped = const {
            &NON_ALPHANUMERIC
                .remove(b'-')
                .remove(b'_')
                .remove(b'.')
                .remove(b'~')
        };
        let query = Vec::from_iter(
            request
                .query
                .iter()
                .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, escaped))),
        );
        let block = String::from_iter(
            names
                .split(';')
                .map(|name| format!("{name}:{}\n", request.header(name))),
        );
        let canonical = format!(
            "{}\n/\n{}\n{block}\n{names}\n{}",
            request.method,
            query.join("&"),
            sha256(&request.text)
        );
        let is_covered = request.headers.keys().all(|name| {
            !(name == "host" || name.as_str().starts_with("x-acs-"))
                || names.contains(name.as_str())
        });
        require(
            is_covered && signature == sign(&format!("ACS3-HMAC-SHA256\n{}", sha256(&canonical))),
            refusal(400, "SignatureDoesNotMatch"),
        )?;
        require(
            self.nonces
                .insert(request.header("x-acs-signature-nonce").into()),
            refusal(400, "SignatureNonceUsed"),
        )?;
        let date = request
            .header("x-acs-date")
            .parse::<chrono::DateTime<chrono::Utc>>();
        require(
            date.is_ok_and(|date| (chrono::Utc::now() - date).num_minutes().abs() < 15),
            refusal(400, "InvalidTimeStamp.Expired"),
        )?;
        require(
            [
                request.header("x-acs-action"),
                request.header("x-acs-version"),
            ] == ["SendSms", "2017-05-25"],
            refusal(404, "InvalidAction.NotFound"),
        )?;
        require(
            request.parameter("SignName") == "测试",
            refusal(200, "isv.SMS_SIGNATURE_ILLEGAL"),
        )?;

        let fields: BTreeMap<String, String> =
            serde_json::from_str(request.parameter("TemplateParam"))
                .map_err(|_| refusal(200, "isv.INVALID_JSON_PARAM"))?;
        require(
            fields.keys().eq(["host", "msg"]),
            refusal(200, "isv.TEMPLATE_MISSING_PARAMETERS"),
        )?;
        require(
            fields
                .values()
                .all(|value| (1..=35).contains(&value.chars().count())),
            refusal(200, "isv.PARAM_LENGTH_LIMIT"),
        )?;
        require(
            fields.values().all(|value| !value.contains("://")),
            refusal(200, "isv.PARAM_NOT_SUPPORT_URL"),
        )?;
        let page = format!(
            "{} {} {}",
            request.parameter("PhoneNumbers"),
            fields["host"],
            fields["msg"]
        );
        Ok((
            page,
            (
                200,
                json!({ "Code": "OK", "Message": "OK", "BizId": "b", "RequestId": "r" }),
            ),
        ))
    }

    fn twilio(&mut self, request: &Request) -> Verdict {
        let refusal = |status, code: u32| {
            (
                status,
                json!({ "code": code, "message": "refused", "status": status }),
            )
        };
        require(
            request.header("authorization")
                == format!("Basic {}", BASE64_STANDARD.encode(format!("AC1:{SECRET}"))),
            refusal(401, 20003),
        )?;
        let form = pairs(
            if request.header("content-type") == "application/x-www-form-urlencoded" {
                &request.text
            } else {
                ""
            },
        );
        let to = form
            .get("To")
            .filter(|to| to.starts_with('+'))
            .ok_or(refusal(400, 21211))?;
        require(
            form.get("From").is_some_and(|from| from == "+15005550006"),
            refusal(400, 21606),
        )?;
        let body = form
            .get("Body")
            .filter(|body| body.chars().count() <= 1600)
            .ok_or(refusal(400, 21617))?;
        Ok((
            format!("{to} {body}"),
            (
                201,
                json!({ "sid": "SM1", "status": "queued", "num_segments": "1", "error_code": null }),
            ),
        ))
    }

    fn hook(&mut self, request: &Request) -> Verdict {
        require(
            request.header("x-towpath-signature") == format!("sha256={}", sign(&request.text)),
            (401, Value::Null),
        )?;
        require(
            request.is_json_post() && request.json["alerts"][0]["event"].is_string(),
            (400, Value::Null),
        )?;
        Ok((
            request.json["text"].as_str().unwrap().into(),
            (204, Value::Null),
        ))
    }
}
