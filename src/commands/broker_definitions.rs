//! `towpath broker-definitions`: prints RabbitMQ users with the least permissions that some nodes
//! need, as a file for `rabbitmqctl import_definitions`.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towpath_config::Config;
use towpath_platform::private;
use towpath_wire::Exchange;
use towpath_wire::trust::RandomSecret;

use crate::cli::BrokerDefinitionsArgs;
use crate::output::{UsageError, print_line};

/// `own_config` is used if the arguments name no config files.
pub(crate) fn broker_definitions(own_config: &Path, args: BrokerDefinitionsArgs) -> Result<bool> {
    let BrokerDefinitionsArgs {
        mut files,
        vhost,
        passwords: password_file,
    } = args;
    if files.is_empty() {
        files.push(own_config.to_owned());
    }
    let mut definitions = BrokerDefinitions {
        vhost,
        ..BrokerDefinitions::default()
    };
    let mut nodes = HashSet::new();
    let mut used_passwords = HashSet::new();
    let mut generated = String::new();
    for file in &files {
        let config = Config::load(file)?;
        let node = config.node.as_str();
        if !nodes.insert(node.to_owned()) {
            bail!(UsageError(format!(
                "two of the configs are for the node {node}"
            )));
        }
        let password = if config.broker.logs_in_by_certificate() {
            None
        } else if password_file.is_some() {
            let password = String::from(RandomSecret::random());
            generated += &format!("{node} {password}\n");
            Some(password)
        } else {
            Some(configured_password(&config, file, &mut used_passwords)?)
        };
        definitions.add_node(&config, password.as_deref());
    }
    if let Some(path) = password_file {
        write_private(&path, &generated)
            .with_context(|| format!("cannot make {}", path.display()))?;
    }
    let text = serde_json::to_string_pretty(&definitions.to_json())?;
    text.lines().try_for_each(print_line)?;
    Ok(true)
}

/// Returns the password in the node's `broker`, unless it is among those that other nodes have
/// `used`.
fn configured_password(config: &Config, file: &Path, used: &mut HashSet<String>) -> Result<String> {
    let node = config.node.as_str();
    let Some(password) = config.broker.password_of(&config.node) else {
        bail!(UsageError(format!(
            "{} has no password for the login {node}; put that login in its `broker`, or have passwords made with --passwords FILE",
            file.display()
        )));
    };
    if !used.insert(password.clone()) {
        bail!(UsageError(format!(
            "{node} has the password of another login; give each its own, or have them made with --passwords FILE"
        )));
    }
    Ok(password)
}

/// Writes a new file that only its owner can read.
fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = private::create_new_file(path)?;
    file.write_all(text.as_bytes())
}

/// The lists of RabbitMQ's definitions file.
#[derive(Default)]
struct BrokerDefinitions {
    vhost: String,
    users: Vec<Value>,
    permissions: Vec<Value>,
    topic_permissions: Vec<Value>,
}

impl BrokerDefinitions {
    /// Adds a node's login and permissions. A node that logs in by certificate has no `password`.
    fn add_node(&mut self, config: &Config, password: Option<&str>) {
        let node = config.node.as_str();
        let access = config.broker_permissions();
        // RabbitMQ accepts no password for a login whose hash is empty.
        let hash = password.map(password_hash).unwrap_or_default();
        self.users.push(json!({
            "name": node,
            "password_hash": hash,
            "hashing_algorithm": "rabbit_password_hashing_sha256",
            "tags": [],
        }));
        self.permissions.push(json!({
            "user": node,
            "vhost": self.vhost,
            "configure": access.configure,
            "write": access.read_write,
            "read": access.read_write,
        }));
        for (exchange, write, read) in access.topics {
            self.topic_permissions.push(json!({
                "user": node,
                "vhost": self.vhost,
                "exchange": exchange.name(),
                "write": write,
                "read": read,
            }));
        }
    }

    fn to_json(&self) -> Value {
        let exchanges = Exchange::ALL.map(|exchange| {
            json!({
                "name": exchange.name(),
                "vhost": self.vhost,
                "type": "topic",
                "durable": true,
                "auto_delete": false,
                "internal": false,
                "arguments": {},
            })
        });
        json!({
            "vhosts": [{ "name": self.vhost }],
            "exchanges": exchanges,
            "users": self.users,
            "permissions": self.permissions,
            "topic_permissions": self.topic_permissions,
        })
    }
}

/// Hashes a password as RabbitMQ stores it: four bytes of salt, and then the SHA-256 of the salt
/// and the password, in Base64.
fn password_hash(password: &str) -> String {
    let salt = &RandomSecret::random().digest().0[..4];
    let hash = digest(&SHA256, &[salt, password.as_bytes()].concat());
    BASE64_STANDARD.encode([salt, hash.as_ref()].concat())
}
