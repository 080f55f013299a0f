//! `towpath broker-definitions`: a file for `rabbitmqctl import_definitions`.

use std::{collections::HashSet, fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towpath_config::Config;
use towpath_wire::{Exchange, trust::Secret};

use crate::{
    cli::BrokerDefinitionsArgs,
    output::{Output, UsageError},
};

pub(crate) fn definitions(
    own: &Path,
    BrokerDefinitionsArgs {
        mut files,
        vhost,
        passwords,
    }: BrokerDefinitionsArgs,
) -> Result<bool> {
    files.extend(files.is_empty().then(|| own.to_owned()));
    let (mut users, mut permissions, mut topics, mut made_up, mut names) = (
        Vec::new(),
        Vec::new(),
        Vec::new(),
        String::new(),
        HashSet::new(),
    );
    let mut used = HashSet::new();
    for file in &files {
        let config = Config::load(file)?;
        let (node, access) = (config.node.as_str(), config.broker_access());
        if !names.insert(node.to_owned()) {
            bail!(UsageError(format!(
                "two of the configs are for the node {node}"
            )));
        }
        let password = match (config.broker.password_of(&config.node), &passwords) {
            _ if config.broker.logs_in_by_certificate() => None,
            (Some(password), None) if used.insert(password.clone()) => Some(password),
            (Some(_), None) => bail!(UsageError(format!(
                "{node} has the password of another login; give each its own, or have them made with --passwords FILE"
            ))),
            (_, Some(_)) => {
                let password = String::from(Secret::random());
                made_up += &format!("{node} {password}\n");
                Some(password)
            }
            (None, None) => bail!(UsageError(format!(
                "{} has no password for the login {node}; put that login in its `broker`, or have passwords made with --passwords FILE",
                file.display()
            ))),
        };
        // RabbitMQ takes no password for a login whose hash is empty.
        let hash = password.as_deref().map(salted).unwrap_or_default();
        users.push(json!({ "name": node, "password_hash": hash, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": [] }));
        permissions.push(json!({ "user": node, "vhost": vhost, "configure": access.queues, "write": access.usable, "read": access.usable }));
        topics.extend(access.topics.into_iter().map(|(exchange, write, read)| {
            json!({ "user": node, "vhost": vhost, "exchange": exchange.name(), "write": write, "read": read })
        }));
    }
    if let Some(path) = passwords {
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path);
        file.and_then(|mut file| file.write_all(made_up.as_bytes()))
            .with_context(|| format!("cannot make {}", path.display()))?;
    }
    let exchanges = Exchange::ALL.map(|exchange| {
        json!({ "name": exchange.name(), "vhost": vhost, "type": "topic", "durable": true, "auto_delete": false, "internal": false, "arguments": {} })
    });
    let all: Value = json!({ "vhosts": [{ "name": vhost }], "exchanges": exchanges, "users": users, "permissions": permissions, "topic_permissions": topics });
    let text = serde_json::to_string_pretty(&all)?;
    Output { json: false }
        .report(&all, || text.lines().map(str::to_owned))
        .map(|()| true)
}

/// As RabbitMQ stores a password: four bytes of salt, and the SHA-256 of those and the password.
fn salted(password: &str) -> String {
    let salt = &Secret::random().digest().0[..4];
    BASE64_STANDARD.encode(
        [
            salt,
            digest(&SHA256, &[salt, password.as_bytes()].concat()).as_ref(),
        ]
        .concat(),
    )
}
