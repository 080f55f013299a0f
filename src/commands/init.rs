//! `towpath init`: writes a config file to start from.

use std::path::Path;

use anyhow::Result;
use towpath_platform::process::host_name;
use towpath_wire::Name;

use crate::new_config::{self, with_key};
use crate::output::print_line;

pub(crate) fn init(file: &Path, node: Option<Name>, broker: Option<&str>) -> Result<bool> {
    let node = node
        .or_else(name_from_host)
        .map_or("node".into(), |node| node.to_string());
    let text = with_key(include_str!("../../config/starter.toml"), "node", &node);
    let text = with_key(&text, "broker", broker.unwrap_or("embedded"));
    new_config::write(file, &text)?;
    print_line(format!(
        "Wrote {}. Add a share or a subscription to it, then run `towpath check` and `towpath run`.",
        file.display()
    ))?;
    Ok(true)
}

/// The first part of the machine's name, if that makes a valid name for a node.
fn name_from_host() -> Option<Name> {
    let name = host_name().split('.').next()?.to_lowercase();
    name.replace('_', "-").parse().ok()
}
