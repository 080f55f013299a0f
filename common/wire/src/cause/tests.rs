//! Tests that causes keep their codes through errors, messages and storage.

use std::io;

use anyhow::Context;
use serde_json::{Value, json};

use super::*;
use crate::health::HealthReport;
use crate::{Body, MAX_MESSAGE_BYTES, Message, RequestRefusal, cause, decode, encode};

fn cannot_read(why: &anyhow::Error) -> Cause {
    cause!(
        "cannot-read",
        "cannot read {path}: {why}",
        path = "/a/{why}",
        why
    )
}

fn codes(cause: &Cause) -> Vec<String> {
    let json = cause.stored_code().unwrap_or_default();
    json.split(r#""code":""#)
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap().to_owned())
        .collect()
}

#[test]
fn an_error_chain_keeps_its_text_and_all_its_codes() {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Wrapper(Cause);

    let error = Err::<(), _>(io::Error::from(io::ErrorKind::StorageFull))
        .context(cause!("inner", "the inner step"))
        .context("no code")
        .context(Wrapper(cause!("wrapped", "step {number}", number = 2)))
        .context(io::Error::other(cause!("outer", "the outer step")))
        .unwrap_err();
    let cause = cannot_read(&error);
    assert_eq!(cause, format!("cannot read /a/{{why}}: {error:#}"));
    assert_eq!(
        codes(&cause),
        [
            "cannot-read",
            JOINED_CODE,
            "outer",
            "wrapped",
            "inner",
            "os-no-space"
        ]
    );
}

#[test]
fn a_text_that_only_contains_a_cause_does_not_take_its_code() {
    let cause = Cause::from_display(&format_args!(
        "before {}",
        cause!("inner", "the inner step")
    ));
    assert_eq!(cause, Cause::from("before the inner step"));
}

#[test]
fn what_is_taken_out_of_a_cause_stays_in_no_parameter() {
    let cause = cannot_read(
        &anyhow::Error::new(cannot_read(&anyhow::anyhow!("hunter2"))).context("hunter2"),
    );
    let masked = cause.map_texts(|text| text.replace("hunter2", "***"));
    assert_eq!(codes(&masked), codes(&cause));
    assert!(!masked.contains("hunter2"));
    assert!(!masked.stored_code().unwrap().contains("hunter2"));
}

#[test]
fn codes_travel_and_are_stored_beside_their_text() {
    let coded = cannot_read(&anyhow::anyhow!("busy"));
    let health = HealthReport {
        problems: vec!["plain".into(), coded.clone()],
        ..HealthReport::default()
    };
    let json = json!(health);
    assert_eq!(
        json["problems"],
        json!(["plain", "cannot read /a/{why}: busy"])
    );
    let params = json!({"path": "/a/{why}", "why": "busy"});
    assert_eq!(
        json["problems_coded"],
        json!([null, {"code": "cannot-read", "params": params}])
    );
    assert_eq!(
        serde_json::from_value::<HealthReport>(json).unwrap(),
        health
    );
    assert_eq!(
        Cause::from_stored(coded.to_string(), coded.stored_code()),
        coded
    );
}

#[test]
fn a_bad_code_from_outside_leaves_the_text() {
    let with = |value: Value| json!({"code": "c", "params": {"p": value}});
    let deep = (0..20).fold(
        json!("x"),
        |inner, _| json!({"text": "", "code": "c", "params": {"p": inner}}),
    );
    let many = json!(vec![""; 5000]);
    for bad in [
        json!(null),
        json!(7),
        with(json!(7)),
        with(deep),
        with(json!("x".repeat(9000))),
        with(many),
    ] {
        let refusal: RequestRefusal =
            serde_json::from_value(json!({"reason": "why", "reason_coded": bad})).unwrap();
        assert_eq!(refusal.reason, Cause::from("why"));
    }
}

#[test]
fn a_message_that_fits_only_without_its_codes_is_sent_without_them() {
    let problem = cannot_read(&anyhow::anyhow!("x".repeat(1000)));
    let health = HealthReport {
        problems: vec![problem.clone(); MAX_MESSAGE_BYTES / 1500],
        ..HealthReport::default()
    };
    let message = Message::new("a".parse().unwrap(), None, Body::Health(health.into()));
    let Body::Health(read) = decode(&encode(&message).unwrap()).unwrap().body else {
        panic!("no health")
    };
    assert_eq!(read.problems[0], Cause::from(problem.as_str()));
}
