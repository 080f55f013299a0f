//! The alert settings: rules, expectations, contacts, escalation steps and channels.
//!
//! A setting comes from the config file, from the console, or from the built-in rules, in that
//! order of precedence. A setting from the console has the same keys as its section in the file,
//! and goes through the same parser. An organisation's settings are kept apart from the network's:
//! they have their own names, and apply only to its own nodes.
//!
//! - `effective` merges the three sources; start there.
//! - `entry` is one setting as the console shows and stores it, and `values` converts its keys.
//! - `edit` checks an edit, with `references` for the settings that depend on it, and `form_errors`
//!   for the advice beside a wrong field.
//! - `view` shows the settings within an access scope.

pub(super) mod edit;
mod effective;
mod entry;
mod form_errors;
mod kind;
pub(super) mod references;
mod values;
mod view;

pub use edit::{SavedSetting, SettingEdit, SettingTarget};
pub use effective::EffectiveSettings;
pub use entry::{SettingEntry, SettingOrigin};
pub use kind::SettingKind;
pub use values::SettingValues;
pub use view::{KnownNames, SettingsView};
