//! The kinds of address at which a provider reaches a person.

use towpath_wire::{Cause, cause};

/// The kind of address that a channel needs for a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressKind {
    Phone,
    /// A user id in WeCom.
    Wecom,
    /// The id of a follower of a WeChat official account.
    Openid,
}

impl AddressKind {
    pub(crate) const ALL: [Self; 3] = [Self::Phone, Self::Wecom, Self::Openid];

    /// The key under which a contact gives this kind of address.
    pub fn key(self) -> &'static str {
        match self {
            Self::Phone => "phone",
            Self::Wecom => "wecom",
            Self::Openid => "openid",
        }
    }

    /// Checks an address of this kind, and returns it in the form that providers take.
    pub fn normalize(self, written: &str) -> Result<String, Cause> {
        match self {
            Self::Phone => normalize_phone_number(written),
            Self::Wecom | Self::Openid => normalize_user_id(written),
        }
    }
}

fn normalize_phone_number(written: &str) -> Result<String, Cause> {
    let number = written.replace([' ', '-', '(', ')'], "");
    let digits = number.strip_prefix('+').unwrap_or(&number);
    if (3..=20).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        Ok(number)
    } else {
        Err(cause!(
            "config-phone-number",
            "write one phone number, such as '+8613800000000'"
        ))
    }
}

fn normalize_user_id(written: &str) -> Result<String, Cause> {
    let id = written.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-@.".contains(c);
    if (1..=64).contains(&id.len()) && id.chars().all(is_allowed) {
        Ok(id.to_owned())
    } else {
        Err(cause!(
            "config-user-id",
            "write one user's id, in letters, digits and _ - @ ."
        ))
    }
}
