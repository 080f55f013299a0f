//! Finds relays: shares that publish again what a subscription of the same node saves.

use std::path::Path;
use std::sync::Arc;

use super::folders::overlap;
use crate::reader::TomlSection;
use crate::{DestinationConfig, ShareConfig, SubscriptionConfig, TableShareConfig, real_path};

/// Links each share and subscription whose folders overlap.
pub(crate) fn find_folder_relays(
    shares: &mut [(ShareConfig, TomlSection)],
    subscriptions: &mut [(SubscriptionConfig, TomlSection)],
) {
    let folders = Vec::from_iter(shares.iter().map(|(share, _)| real_path(&share.path)));
    for (subscription, _) in subscriptions {
        let id = subscription.id();
        let follows_one_share = subscription.from.exact().is_some();
        let DestinationConfig::Folder(destination) = &mut subscription.destination else {
            continue;
        };
        let base = real_path(&destination.base());
        for ((share, _), folder) in shares.iter_mut().zip(&folders) {
            if !overlap(&base, folder) {
                continue;
            }
            share.is_relay = true;
            if follows_one_share {
                let subfolder = base.strip_prefix(folder).unwrap_or(Path::new(""));
                share.filled_by.push((id.clone(), subfolder.to_owned()));
            }
            Arc::make_mut(destination)
                .relayed_by
                .push(share.name.clone());
        }
    }
}

/// Records in each subscription the tables that this node shares from its destination database.
pub(crate) fn find_table_relays(
    shares: &[TableShareConfig],
    subscriptions: &mut [(SubscriptionConfig, TomlSection)],
) {
    for (subscription, _) in subscriptions {
        let DestinationConfig::Tables(destination) = &mut subscription.destination else {
            continue;
        };
        for share in shares {
            if share.database.location() != destination.database.location() {
                continue;
            }
            let tables = share
                .tables
                .iter()
                .map(|table| (share.name.clone(), table.name.clone()));
            Arc::make_mut(destination).relayed_tables.extend(tables);
        }
    }
}
