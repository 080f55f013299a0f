//! Which crate may depend on which.

use std::collections::BTreeSet;
use std::path::Path;

use crate::source::crates;

/// A crate depends only on crates in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["common/wire"],
    &["common/cargo", "common/platform", "monitor/access"],
    &["common/config"],
    &["common/runtime"],
    &[
        "common/bus",
        "common/fs",
        "common/http",
        "common/sql",
        "common/store",
        "monitor/words",
    ],
    &["common/messaging"],
    &["common/node"],
    &["monitor/ledger", "monitor/pager", "monitor/registry"],
    &["monitor/alerts"],
    &["monitor/console"],
    &[
        "producer",
        "consumer",
        "mailbox",
        "monitor/agent",
        "monitor/server",
    ],
    &["."],
];

/// The top folders that each hold one role. Roles meet on the bus, and never in the code.
const ROLES: [&str; 4] = ["producer", "consumer", "mailbox", "monitor"];

#[test]
fn crates_depend_only_on_the_layers_below() {
    let listed = BTreeSet::from_iter(LAYERS.concat().into_iter().map(Path::new));
    for member in crates() {
        assert!(
            listed.contains(&*member.folder),
            "{:?} needs a layer",
            member.folder
        );
    }
    for (height, layer) in LAYERS.iter().enumerate() {
        let below = LAYERS[..height].concat();
        for folder in *layer {
            for dependency in own_dependencies(folder) {
                assert!(
                    below.contains(&dependency.as_str()),
                    "{folder} needs {dependency}"
                );
            }
        }
    }
}

#[test]
fn no_role_depends_on_another() {
    for folder in LAYERS.concat() {
        let Some(role) = role_of(folder) else {
            continue;
        };
        for dependency in own_dependencies(folder) {
            let is_allowed = role_of(&dependency).is_none_or(|other| other == role);
            assert!(is_allowed, "{folder} needs {dependency}");
        }
    }
}

#[test]
fn the_formats_do_no_io() {
    for folder in ["common/wire", "common/cargo"] {
        assert!(
            !dependencies(folder).contains_key("tokio"),
            "{folder} needs tokio"
        );
    }
}

#[test]
fn each_common_crate_serves_at_least_two_roles() {
    let all = LAYERS.concat();
    for common in all.iter().filter(|folder| folder.starts_with("common/")) {
        let users = all.iter().filter(|folder| depends_on(folder, common));
        let roles = BTreeSet::from_iter(users.filter_map(|folder| role_of(folder)));
        assert!(roles.len() >= 2, "{common} is used only by {roles:?}");
    }
}

fn role_of(folder: &str) -> Option<&'static str> {
    ROLES.into_iter().find(|role| folder.starts_with(role))
}

/// Whether the crate in `folder` depends on the one in `other`, directly or not.
fn depends_on(folder: &str, other: &str) -> bool {
    own_dependencies(folder)
        .iter()
        .any(|dependency| dependency == other || depends_on(dependency, other))
}

/// The folders of the workspace's crates that the crate in `folder` depends on directly.
fn own_dependencies(folder: &str) -> Vec<String> {
    let workspace = manifest(".")["workspace"]["dependencies"].clone();
    let folder_of = |name: &String| Some(workspace.get(name)?.get("path")?.as_str()?.to_owned());
    dependencies(folder).keys().filter_map(folder_of).collect()
}

fn dependencies(folder: &str) -> toml::Table {
    manifest(folder)["dependencies"].as_table().unwrap().clone()
}

fn manifest(folder: &str) -> toml::Table {
    let text = std::fs::read_to_string(Path::new(folder).join("Cargo.toml")).unwrap();
    text.parse().unwrap()
}
