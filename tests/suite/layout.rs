//! Which crate may know which.

use crate::harness::repository;

/// A crate depends only on those in earlier rows. So roles never meet, and the first two rows do no IO.
const LAYERS: [&[&str]; 6] = [
    &["common/wire"],
    &["common/cargo"],
    &["common/bus", "common/config", "common/disk", "common/store"],
    &["common/node", "common/sql", "monitor/words"],
    &["monitor/pager"],
    &[
        "producer",
        "consumer",
        "mailbox",
        "monitor/agent",
        "monitor/server",
    ],
];

#[test]
fn crates_depend_only_on_the_layers_below() {
    let name = |folder: &str| format!("towpath-{}", folder.rsplit('/').next().unwrap());
    let listed = LAYERS
        .concat()
        .iter()
        .filter(|folder| folder.starts_with("common/"))
        .count();
    assert_eq!(
        listed,
        std::fs::read_dir(repository().join("common"))
            .unwrap()
            .count(),
        "a crate has no layer"
    );
    for (height, layer) in LAYERS.iter().enumerate() {
        let below: Vec<String> = LAYERS[..height].concat().into_iter().map(name).collect();
        for folder in *layer {
            let manifest: toml::Table =
                std::fs::read_to_string(repository().join(folder).join("Cargo.toml"))
                    .unwrap()
                    .parse()
                    .unwrap();
            for dependency in manifest["dependencies"].as_table().unwrap().keys() {
                assert!(
                    !dependency.starts_with("towpath") || below.contains(dependency),
                    "{folder} needs {dependency}"
                );
                assert!(
                    height > 1 || dependency != "tokio",
                    "{folder} must do no IO"
                );
            }
        }
    }
}
