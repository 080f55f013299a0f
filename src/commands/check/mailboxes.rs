//! Checks each mailbox's folders, route table and converter.

use towpath_config::{Config, ConverterConfig, MailboxConfig};

use super::paths::{
    require_destination, require_destination_disk, require_runnable, require_writable,
};
use super::result::CheckResult;

pub(super) fn check(config: &Config) -> Vec<CheckResult> {
    config
        .mailboxes
        .iter()
        .flat_map(|mailbox| check_mailbox(config, mailbox))
        .collect()
}

fn check_mailbox(config: &Config, mailbox: &MailboxConfig) -> Vec<CheckResult> {
    // A mail folder that is a symlink may lead to another disk.
    let try_folder = |name: &&str| {
        let folder = mailbox.path.join(name);
        if folder.is_symlink() {
            require_destination(config, &folder)
        } else {
            require_writable(&folder)
        }
    };
    let usable = require_destination_disk(config, &mailbox.path)
        .and_then(|()| MailboxConfig::FOLDER_NAMES.iter().try_for_each(try_folder));
    let mut checks = vec![CheckResult::of(
        format!("mailbox {} in {}", mailbox.address, mailbox.path.display()),
        usable,
    )];
    if let Some(table) = &mailbox.routes {
        checks.push(CheckResult::of(
            format!("route table of {}", mailbox.address),
            towpath_mailbox::read_routes(table).map(drop),
        ));
    }
    if let Some(ConverterConfig::Program(hook)) = &mailbox.converter {
        checks.push(CheckResult::of(
            format!("convert_with program {}", hook.program.display()),
            require_runnable(&hook.program),
        ));
    }
    checks
}
