//! `[[offer]]`: a folder or database into which the console may subscribe this node.

use std::sync::Arc;

use towpath_wire::{Name, ShareId, SharePattern, cause};

use super::{DestinationConfig, SubscriptionConfig};
use crate::reader::TomlSection;

/// A template for subscriptions. It has all their keys except `from`.
#[derive(Debug, Clone, PartialEq)]
pub struct OfferConfig(pub(crate) SubscriptionConfig);

impl OfferConfig {
    pub fn name(&self) -> &Name {
        self.0.name.as_ref().expect("it was required")
    }

    /// The offer's keys, as a subscription to a share that does not exist.
    pub fn template(&self) -> &SubscriptionConfig {
        &self.0
    }

    /// Makes the subscription to `share`. Each share gets a subfolder that is named after it, so no
    /// text that a user of the console writes becomes part of a path.
    pub fn subscription(&self, share: &ShareId) -> SubscriptionConfig {
        let mut subscription = SubscriptionConfig {
            name: None,
            from: share.clone().into(),
            ..self.0.clone()
        };
        match &mut subscription.destination {
            DestinationConfig::Folder(into) => {
                let into = Arc::make_mut(into);
                into.path.push(share.to_string());
                into.only_share = Some(share.clone());
            }
            DestinationConfig::Tables(into) => Arc::make_mut(into).from = share.clone().into(),
        }
        subscription
    }

    pub(crate) fn read(section: &mut TomlSection) -> Option<SubscriptionConfig> {
        let name: Option<Name> = section.require(
            "name",
            cause!(
                "config-give-offer-name",
                "name the place, as in name = \"incoming\""
            ),
        );
        if section.has("group") {
            section.reject(
                "group",
                cause!(
                    "config-group-in-offer",
                    "a group is joined only by a [[subscribe]]; remove it here"
                ),
            );
        }
        // The share is not known yet. A reserved name, which no node can have, stands in for its
        // source.
        let from = name.map(|name| SharePattern {
            source: "control".parse().ok(),
            share: Some(name),
        });
        SubscriptionConfig::read_keys(section, from, None)
    }
}
