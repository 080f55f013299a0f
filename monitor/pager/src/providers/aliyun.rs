//! Alibaba Cloud SMS: an approved template, in a request signed with ACS3-HMAC-SHA256.

use std::{collections::BTreeMap, net::Ipv4Addr};

use aws_lc_rs::{digest, hmac};
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use towpath_config::{Secret, Template};
use url::{Position, Url};

use super::{HOUR, ProviderCall, RetryHint, SendFailure, SendResult};
use crate::text::{CHARACTERS, truncate};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub(super) async fn send(
    call: &ProviderCall<'_>,
    api: &Url,
    key: (&str, &Secret),
    sign_name: &str,
    template: &Template,
) -> SendResult {
    let fields = call
        .page_text
        .fields(template)
        .map(|(name, value)| (name, truncate(&allowed(&value), call.size(35), CHARACTERS)));
    let fields = serde_json::json!(BTreeMap::from_iter(fields)).to_string();
    let query = query(call.to, sign_name, &template.id, &fields);
    let (host, nonce) = (
        &api[Position::BeforeHost..Position::AfterPort],
        uuid::Uuid::new_v4().to_string(),
    );
    let headers = signed(host, &query, (key.0, key.1.reveal()), Utc::now(), &nonce);
    let request = call.request(Method::POST, &format!("{}://{host}/?{query}", api.scheme()))?;
    let request = headers.into_iter().fold(request, |request, (name, value)| {
        request.header(name, value)
    });
    let response = call
        .response(
            request
                .header("accept", "application/json")
                .header("content-length", 0),
        )
        .await?;
    let retry_hint = match response.body["Code"].as_str() {
        Some("OK") if response.status.is_success() => return Ok(()),
        None => return Err(response.unexpected()),
        Some("isv.BUSINESS_LIMIT_CONTROL") => RetryHint::Wait(HOUR),
        Some(code) if code == "isp.SYSTEM_ERROR" || code.starts_with("Throttling") => {
            RetryHint::Retry
        }
        Some(_) if response.status.is_server_error() => RetryHint::Retry,
        Some(_) => RetryHint::Never,
    };
    let [code, message] =
        ["Code", "Message"].map(|field| response.body[field].as_str().unwrap_or_default());
    Err(SendFailure::new(
        retry_hint,
        format!("{code}: {message:.200}"),
    ))
}

/// A variable may hold no link, no IP address, and not the brackets that mark a sender's name.
fn allowed(value: &str) -> String {
    let has_address = |word: &str| {
        word.split(|c: char| c != '.' && !c.is_ascii_digit())
            .any(|part| part.parse::<Ipv4Addr>().is_ok())
    };
    let words = value.split(' ').map(|word| {
        if word.contains("://") || has_address(word) {
            "*"
        } else {
            word
        }
    });
    Vec::from_iter(words).join(" ").replace(['【', '】'], " ")
}

fn query(phone: &str, sign_name: &str, template: &str, fields: &str) -> String {
    let sorted = [
        ("PhoneNumbers", phone),
        ("SignName", sign_name),
        ("TemplateCode", template),
        ("TemplateParam", fields),
    ];
    sorted
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)))
        .join("&")
}

fn signed(
    host: &str,
    query: &str,
    (id, secret): (&str, &str),
    now: DateTime<Utc>,
    nonce: &str,
) -> Vec<(&'static str, String)> {
    let sha256 = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let mut headers = vec![
        ("host", host.to_owned()),
        ("x-acs-action", "SendSms".to_owned()),
        ("x-acs-content-sha256", sha256("")),
        ("x-acs-date", now.format("%FT%TZ").to_string()),
        ("x-acs-signature-nonce", nonce.to_owned()),
        ("x-acs-version", "2017-05-25".to_owned()),
    ];
    let block = String::from_iter(
        headers
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n")),
    );
    let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
    let request = ["POST", "/", query, &block, &names, &sha256("")].join("\n");
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let signature = hex::encode(hmac::sign(
        &key,
        format!("ACS3-HMAC-SHA256\n{}", sha256(&request)).as_bytes(),
    ));
    headers.push((
        "authorization",
        format!("ACS3-HMAC-SHA256 Credential={id},SignedHeaders={names},Signature={signature}"),
    ));
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_the_one_that_the_sdk_makes() {
        let query = query(
            "+8613800000000",
            "测试",
            "SMS_000000001",
            r#"{"host":"db-1","msg":"CPU 95% a*b~c"}"#,
        );
        let now = "2025-01-01T16:30:00Z".parse().unwrap();
        let headers = signed(
            "dysmsapi.aliyuncs.com",
            &query,
            ("test-id", "test-secret"),
            now,
            "test-nonce-0001",
        );
        let (_, authorization) = headers.last().unwrap();
        assert!(authorization.ends_with(
            ",Signature=a91729804de5767c40ec60a8350a6a70c5249b02f72ac7ba6e59f245e96aacbe"
        ));
    }

    #[test]
    fn a_variable_holds_no_link_or_address() {
        assert_eq!(
            allowed("【x】 amqp://mq at 10.0.0.1:5672, 95.5%"),
            " x  * at * 95.5%"
        );
    }
}
