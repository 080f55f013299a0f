//! The JSON Schemas in docs/schema. `compatibility::making` holds real traffic against that of messages.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::*;

/// Of every message.
pub(crate) fn kinds() -> BTreeSet<String> {
    let schema = towpath_sql::message_schema();
    let kind = |variant: &Value| {
        variant["properties"]["kind"]["const"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    schema["oneOf"]
        .as_array()
        .unwrap()
        .iter()
        .map(kind)
        .collect()
}

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let folder = Folder {
        path: repository().join(folder),
    };
    folder
        .names()
        .iter()
        .filter(|name| name.ends_with(ending))
        .map(|name| folder.at(name))
        .collect()
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for (name, schema) in [
        ("config", towpath_config::schema()),
        ("message", towpath_sql::message_schema()),
    ] {
        let (file, text) = (
            repository().join(format!("docs/schema/{name}.json")),
            format!("{schema:#}\n"),
        );
        if std::env::var_os("TOWPATH_REMAKE_SCHEMAS").is_some() {
            fs::write(&file, &text).unwrap();
        }
        assert!(
            fs::read_to_string(file).unwrap() == text,
            "run this with TOWPATH_REMAKE_SCHEMAS=1"
        );
    }
}

#[test]
fn the_outline_leads_to_every_key_that_is_read() {
    let (schema, asks) = (
        towpath_config::schema().to_string(),
        regex_lite::Regex::new(
            r#"(?:get|require|each|within|named|token|literals?)\((?:\w+, )?"([a-z_0-9]+)""#,
        )
        .unwrap(),
    );
    let source = String::from_iter(
        files("common/config/src", ".rs")
            .iter()
            .flat_map(fs::read_to_string),
    );
    let keys = BTreeSet::from_iter(asks.captures_iter(&source).map(|found| found[1].to_owned()));
    let lacking = Vec::from_iter(
        keys.iter()
            .filter(|key| !schema.contains(&format!("\"{key}\""))),
    );
    assert!(
        keys.len() > 100 && lacking.is_empty(),
        "add a table to common/config/outline.toml for {lacking:?}"
    );
}

#[test]
#[ignore = "needs Python: run tests/run"]
fn each_kind_of_message_has_an_example_that_fits_and_wrong_ones_do_not() {
    let examples = files("docs/messages", ".json");
    let read = |file: &PathBuf| fs::read_to_string(file).unwrap().parse::<Value>().unwrap();
    assert_eq!(
        kinds(),
        examples
            .iter()
            .map(|file| read(file)["kind"].as_str().unwrap().to_owned())
            .collect()
    );
    assert_eq!(schema_faults("message", examples), "");

    let world = World::on("embedded");
    let changes = [
        ("files", "/v", json!(2)),
        ("files", "/kind", json!("hologram")),
        ("files", "/items/0/op", json!("move")),
        ("files", "/items/0/seq", json!("41")),
        ("rows", "/tables/0/rows", json!([17])),
        ("receipts", "/items", json!([{ "seq": 1 }])),
    ];
    let wrong = changes
        .iter()
        .enumerate()
        .map(|(number, (kind, place, value))| {
            let mut message = read(&repository().join(format!("docs/messages/{kind}.json")));
            *message.pointer_mut(place).unwrap() = value.clone();
            let file = world.path(&format!("{number}.json"));
            fs::write(&file, message.to_string())
                .map(|()| file)
                .unwrap()
        });
    assert_eq!(
        schema_faults("message", wrong).lines().count(),
        changes.len()
    );
}

#[test]
#[ignore = "needs Python: run tests/run"]
fn the_example_configs_fit_and_wrong_ones_do_not() {
    let mut examples = [files("config", ".toml"), files("deploy", ".toml")].concat();
    examples.retain(|file| !file.parent().unwrap().ends_with("mappings"));
    assert_eq!(schema_faults("config", examples), "");

    let world = World::on("embedded");
    let mistakes = [
        "broker = 'embedded'",
        "node = 'a'\nbrocker = 'embedded'",
        "node = 'a'\nshare = [{ path = 'out' }]",
        "node = 'a'\nsubscribe = [{ from = 'b.c', path = 'in', mode = 'copy' }]",
        "node = 'a'\nsubscribe = [{ from = 'b.c', path = 'in', parallel = 65 }]",
        "node = 'a'\nsubscribe = [{ from = 'b.c', database = 'sqlite://d', tables.t.columns.c.scales = 1 }]",
    ];
    let wrong = mistakes.iter().enumerate().map(|(number, text)| {
        let file = world.path(&format!("{number}.toml"));
        fs::write(&file, text).map(|()| file).unwrap()
    });
    assert_eq!(
        schema_faults("config", wrong).lines().count(),
        mistakes.len()
    );
}
