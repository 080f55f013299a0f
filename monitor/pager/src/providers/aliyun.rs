//! Sends a page by Alibaba Cloud SMS: it fills an approved template, and signs the request with
//! ACS3-HMAC-SHA256.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use aws_lc_rs::{digest, hmac};
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use towpath_config::{PageTemplate, SecretText};
use towpath_runtime::Failure;
use url::{Position, Url};

use super::call::{HOUR, ProviderCall};
use super::failure::SendResult;
use crate::text::{CHARACTERS, truncate};

/// The characters that are percent-encoded in the signed query.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub(super) async fn send(
    call: &ProviderCall<'_>,
    api: &Url,
    key_id: &str,
    secret: &SecretText,
    sign_name: &str,
    template: &PageTemplate,
) -> SendResult {
    let fields = call.page_text.fields(template).map(|(name, value)| {
        (
            name,
            truncate(&without_forbidden(&value), call.size(35), CHARACTERS),
        )
    });
    let fields = serde_json::json!(BTreeMap::from_iter(fields)).to_string();
    let query = query(call.to, sign_name, &template.id, &fields);
    let host = &api[Position::BeforeHost..Position::AfterPort];
    let nonce = uuid::Uuid::new_v4().to_string();
    let headers = signed_headers(host, &query, key_id, secret.reveal(), Utc::now(), &nonce);
    let mut request = call.request(Method::POST, &format!("{}://{host}/?{query}", api.scheme()))?;
    for (name, value) in headers {
        request = request.header(name, value);
    }
    let request = request
        .header("accept", "application/json")
        .header("content-length", 0);
    let response = call.execute(request).await?;
    let code = match response.body["Code"].as_str() {
        Some("OK") if response.status.is_success() => return Ok(()),
        None => return Err(response.unexpected()),
        Some(code) => code,
    };
    let message = response.body["Message"].as_str().unwrap_or_default();
    let why = format!("{code}: {message:.200}").into();
    let may_pass = code == "isp.SYSTEM_ERROR"
        || code.starts_with("Throttling")
        || response.status.is_server_error();
    Err(match code {
        "isv.BUSINESS_LIMIT_CONTROL" => Failure::Throttled(why, HOUR),
        _ if may_pass => Failure::Transient(why),
        _ => Failure::Permanent(why),
    })
}

/// Removes what Alibaba forbids in a template's variable: links, IP addresses, and the brackets
/// that mark a sender's name.
fn without_forbidden(value: &str) -> String {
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

/// The query in canonical form, which the signature needs: sorted by name, and percent-encoded.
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

/// The headers of a request, ending with its signature. They are listed in sorted order, as the
/// signature needs.
fn signed_headers(
    host: &str,
    query: &str,
    id: &str,
    secret: &str,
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
    let string_to_sign = format!("ACS3-HMAC-SHA256\n{}", sha256(&request));
    let signature = hex::encode(hmac::sign(&key, string_to_sign.as_bytes()));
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
        let headers = signed_headers(
            "dysmsapi.aliyuncs.com",
            &query,
            "test-id",
            "test-secret",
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
            without_forbidden("【x】 amqp://mq at 10.0.0.1:5672, 95.5%"),
            " x  * at * 95.5%"
        );
    }
}
