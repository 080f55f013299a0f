//! The keys that say who may have a share, and how the catalogue shows it.

use towpath_wire::cause;
use towpath_wire::trust::{ShareAccess, ShareDescription};

use crate::reader::{TomlSection, choices};
use crate::value::literal::read_literal;

/// Who may have a share, and how it is described.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PublicationConfig {
    pub access: ShareAccess,
    pub about: ShareDescription,
}

impl PublicationConfig {
    pub(crate) fn read(section: &mut TomlSection) -> Self {
        let about = ShareDescription {
            title: section.get("title").unwrap_or_default(),
            description: section.get("description").unwrap_or_default(),
            category: section.get("category"),
            metadata: section.read_named("metadata", read_literal),
        };
        if let Err((key, why)) = about.check() {
            section.reject(key, why);
        }
        let access = section.get("access").unwrap_or_default();
        // Both keys would give the share to readers that nobody has approved.
        for key in ["read_token", "announce"] {
            if access == ShareAccess::Approved && section.has(key) {
                let why = cause!(
                    "config-token-of-approved-share",
                    "an approved share goes only to nodes; remove this or `access`"
                );
                section.reject(key, why);
            }
        }
        Self { access, about }
    }
}

choices!(ShareAccess: "open" => Self::Open, "approved" => Self::Approved);
