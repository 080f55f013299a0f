//! Messages as fixtures: choosing them from what a broker carried, and reading them again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towpath_wire::trust::{NodeKeys, ShareKey};
use towpath_wire::{Body, Exchange, Frame, Name, decode, encode};

use super::{ROLES, TAG, dumps, read_json, versions};
use crate::harness::{Folder, Heard, KIB, World, schema_faults};

/// Binary values are in base64.
#[derive(Serialize, Deserialize)]
pub(super) struct Specimen {
    exchange: String,
    key: String,
    headers: BTreeMap<String, String>,
    /// The two parts of its body before sealing.
    json: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    payload: String,
    /// Its body as it travelled, if that was sealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    share_key: Option<ShareKey>,
}

impl Specimen {
    fn of(frame: &Frame, opened: &Frame) -> Self {
        let payload_at = opened
            .headers
            .get("payload-at")
            .map_or(opened.body.len(), |at| at.parse().unwrap());
        Self {
            exchange: frame.exchange.name().into(),
            key: frame.routing_key.clone(),
            headers: frame.headers.clone(),
            json: String::from_utf8(opened.body[..payload_at].into()).unwrap(),
            payload: BASE64_STANDARD.encode(&opened.body[payload_at..]),
            sealed: frame
                .is_sealed()
                .then(|| BASE64_STANDARD.encode(&frame.body)),
            share_key: None,
        }
    }

    fn frame(&self) -> Frame {
        let body = match &self.sealed {
            Some(sealed) => BASE64_STANDARD.decode(sealed).unwrap(),
            None => [
                self.json.as_bytes(),
                &BASE64_STANDARD.decode(&self.payload).unwrap(),
            ]
            .concat(),
        };
        frame(&self.exchange, &self.key, self.headers.clone(), body)
    }
}

fn frame(exchange: &str, key: &str, headers: BTreeMap<String, String>, body: Vec<u8>) -> Frame {
    let exchange = Exchange::ALL
        .into_iter()
        .find(|one| one.name() == exchange)
        .unwrap();
    Frame {
        exchange,
        routing_key: key.into(),
        headers,
        body: body.into(),
        expires_after: None,
    }
}

/// The keys of the nodes whose folders are in this one.
struct Keyring(BTreeMap<Name, NodeKeys>);

impl Keyring {
    fn of(folder: &Path) -> Self {
        let keys = ROLES.map(|role| {
            let keys = read_json(&folder.join(role).join("state/identity"))["keys"].take();
            (
                format!("{role}-{TAG}").parse().unwrap(),
                serde_json::from_value(keys).unwrap(),
            )
        });
        Self(keys.into())
    }

    fn open(&self, frame: &Frame, share_key: Option<&ShareKey>) -> Option<Frame> {
        match share_key {
            _ if !frame.is_sealed() => Some(frame.clone()),
            Some(key) => frame.unsealed_with(key),
            None => self
                .0
                .iter()
                .find_map(|(node, keys)| frame.unsealed_for(node, keys)),
        }
    }
}

/// The names that a fixture's messages must have.
pub(super) fn wanted() -> BTreeSet<String> {
    let forms = ["signed", "sealed-for-nodes", "sealed-under-share-key"].map(str::to_owned);
    crate::schemas::kinds().into_iter().chain(forms).collect()
}

/// The kind of a message, as the wire spells it.
fn kind(body: &Body) -> String {
    serde_json::to_value(body).unwrap()["kind"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// What the nodes sent: each as it travelled and as it is opened, with the share key that took.
fn open_all(heard: &[Heard], world: &World) -> Vec<(Frame, Frame, Option<ShareKey>)> {
    let (keyring, mut share_keys, mut all) = (
        Keyring::of(&world.path("")),
        Vec::<ShareKey>::new(),
        Vec::new(),
    );
    let frames = heard.iter().map(|one| {
        let headers = one
            .properties
            .headers()
            .iter()
            .flat_map(|table| table.inner());
        let headers = headers.filter_map(|(name, value)| {
            Some((name.to_string(), value.as_long_string()?.to_string()))
        });
        frame(&one.exchange, &one.key, headers.collect(), one.body.clone())
    });
    let mut frames = Vec::from_iter(frames.filter(|one| {
        one.sender()
            .is_some_and(|node| keyring.0.contains_key(&node))
    }));
    // A share's key is asked for after the first message that needs it.
    frames.sort_by_key(|frame| frame.key_id().is_some());
    for frame in frames {
        let share_key = share_keys
            .iter()
            .find(|key| Some(&key.key_id) == frame.key_id().as_ref())
            .cloned();
        let Some(opened) = keyring.open(&frame, share_key.as_ref()) else {
            continue;
        };
        if let Body::ShareKey(key) = decode(&opened).unwrap().body {
            share_keys.push(key);
        }
        all.push((frame, opened, share_key));
    }
    all
}

pub(super) fn assert_all_fit_the_schema(heard: &[Heard], world: &World) {
    let files =
        open_all(heard, world)
            .into_iter()
            .enumerate()
            .map(|(number, (frame, opened, _))| {
                let file = world.path(&format!("heard-{number}.json"));
                std::fs::write(&file, Specimen::of(&frame, &opened).json).unwrap();
                file
            });
    assert_eq!(schema_faults("message", files), "");
}

/// By the name of its fixture: of what the nodes sent, the message that has the most in it and is still small.
pub(super) fn choose(heard: &[Heard], world: &World) -> BTreeMap<String, Specimen> {
    let mut chosen = BTreeMap::<String, Specimen>::new();
    for (frame, opened, share_key) in open_all(heard, world) {
        let body = decode(&opened).unwrap().body;
        let mut bare = opened.clone();
        bare.headers.retain(|name, _| name == "payload-at");
        let (mut plain, whole) = (
            Specimen::of(&bare, &bare),
            Specimen {
                share_key,
                ..Specimen::of(&frame, &opened)
            },
        );
        plain.json = dumps::scrubbed(&plain.json, world);
        // What is signed cannot be scrubbed, so these are of kinds that tell nothing of the machine.
        let form = match &body {
            Body::Head(_) => Some("signed"),
            Body::Letters(_) => Some("sealed-for-nodes"),
            Body::Rows(_) => Some("sealed-under-share-key"),
            _ => None,
        };
        let worth = |one: &Specimen| match one.json.len() + one.payload.len() {
            size if size <= 4 * KIB => size as isize,
            size => -(size as isize),
        };
        for (name, one) in [(kind(&body), plain)]
            .into_iter()
            .chain(form.map(|form| (form.into(), whole)))
        {
            if chosen
                .get(&name)
                .is_none_or(|best| worth(&one) > worth(best))
            {
                chosen.insert(name, one);
            }
        }
    }
    chosen
}

/// Whether `now` has all that `then` had. A later release may add fields.
fn has_all(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .all(|(key, then)| has_all(now.get(key).unwrap_or(&Value::Null), then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| has_all(now, then))
        }
        _ => now == then,
    }
}

/// Each is decoded and encoded again, so a value that today's types drop or change shows. Returns their names.
pub(super) fn assert_readable(fixtures: &Path) -> Vec<String> {
    let (keyring, folder) = (
        Keyring::of(fixtures),
        Folder {
            path: fixtures.join("messages"),
        },
    );
    let check = |file: String| {
        let then: Specimen = serde_json::from_slice(&folder.read(&file)).unwrap();
        let (frame, name) = (then.frame(), file.trim_end_matches(".json").to_owned());
        let opened = keyring
            .open(&frame, then.share_key.as_ref())
            .unwrap_or_else(|| panic!("{name} stays sealed"));
        let message = decode(&opened).unwrap_or_else(|why| panic!("{name}: {why}"));
        if name.starts_with("signed") || name.starts_with("sealed") {
            assert!(
                frame.is_signed_by(&keyring.0[&message.source].public())
                    && frame.serial().is_some(),
                "{name}"
            );
            assert_eq!(frame.is_sealed(), name.starts_with("sealed"));
        } else {
            assert_eq!(kind(&message.body), name);
        }
        if let Body::Directory(signed) = &message.body {
            let members = signed
                .verify(&keyring.0[&message.source].public())
                .unwrap()
                .members;
            assert!(
                members.len() > 1
                    && members
                        .iter()
                        .all(|(node, one)| one.keys == keyring.0[node].public())
            );
        }
        let again = encode(&message).unwrap();
        let now = Specimen::of(&again, &again);
        let [values, mut earlier] = [&now, &then].map(|one| one.json.parse::<Value>().unwrap());
        // Totals are counted from receipts, so the running total of release 0.1 is not read.
        earlier.as_object_mut().unwrap().remove("tally");
        assert!(
            has_all(&values, &earlier),
            "{name} was {earlier}, and is read as {values}"
        );
        let key = then.key.trim_end_matches(".%sealed");
        assert_eq!(
            (&now.exchange, &*now.key, &now.payload),
            (&then.exchange, key, &then.payload),
            "{name}"
        );
        name
    };
    folder.names().into_iter().map(check).collect()
}

#[test]
fn every_kind_of_message_has_a_fixture_that_is_read_as_it_was_written() {
    let found = BTreeSet::from_iter(
        versions()
            .iter()
            .flat_map(|fixtures| assert_readable(fixtures)),
    );
    assert_eq!(found, wanted(), "see tests/fixtures/README.md");
}
