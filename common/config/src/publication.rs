//! The keys that say who may have a share, and how the catalogue shows it.

use toml::de::DeValue;
use towpath_wire::trust::{Access, Description};

use crate::{
    section::{Section, Source},
    setting::{Fault, Setting, choice},
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Publication {
    pub access: Access,
    pub about: Description,
}

impl Publication {
    pub(crate) fn read(section: &mut Section) -> Self {
        let about = Description {
            title: section.get("title").unwrap_or_default(),
            description: section.get("description").unwrap_or_default(),
            category: section.get("category"),
            metadata: section.named("metadata", crate::mapping::literal),
        };
        if let Err((key, why)) = about.check() {
            section.refuse(key, why);
        }
        Self { access: section.get("access").unwrap_or_default(), about }
    }
}

impl Setting for Access {
    fn read(value: &DeValue, _: &Source) -> Result<Self, Fault> {
        choice(value, &[("open", Self::Open), ("approved", Self::Approved)])
    }
}
