//! The settings that name a channel or a contact, and so depend on it.

use serde_json::Value;
use towpath_node::api::{Answer, Refusal};
use towpath_words::Voice;

use super::{EffectiveSettings, Entry, Kind, Origin, editing::conflict};

impl EffectiveSettings {
    /// The keys under which `user` may name `used`.
    fn naming_keys(&self, user: &Entry, used: &Entry) -> &'static [&'static str] {
        match (user.kind, used.kind) {
            (Kind::Contact, Kind::Channel) => &["minor", "major", "critical"],
            (Kind::Channel, Kind::Channel) => &["fallback"],
            (Kind::Escalation, Kind::Contact) if user.organisation == used.organisation => &["to"],
            // In an escalation, a contact goes before a channel of the same name.
            (Kind::Escalation, Kind::Channel)
                if user.organisation.is_none()
                    && self.entry(None, Kind::Contact, &used.id).is_none() =>
            {
                &["to"]
            }
            _ => &[],
        }
    }

    /// Each entry that names `used`, as it would be if that had the name `new`.
    fn users_renamed(&self, used: &Entry, new: &str) -> Vec<Entry> {
        let users = self.entries.iter().filter_map(|entry| {
            let mut renamed = entry.clone();
            let mut names_it = false;
            for key in self.naming_keys(entry, used) {
                let names = match renamed.values.get_mut(*key) {
                    Some(Value::Array(names)) => &mut names[..],
                    Some(name) => std::slice::from_mut(name),
                    None => continue,
                };
                for name in names.iter_mut().filter(|name| **name == used.id) {
                    *name = new.into();
                    names_it = true;
                }
            }
            names_it.then_some(renamed)
        });
        users.collect()
    }

    fn is_notified(&self, entry: &Entry) -> bool {
        entry.kind == Kind::Channel
            && self
                .settings
                .notify
                .iter()
                .flatten()
                .any(|name| name.as_str() == entry.id)
    }

    /// The entries that must be stored along with a new name, so that nobody is cut off.
    pub(super) fn follow_rename(
        &self,
        old: &Entry,
        new: &Entry,
        voice: Voice,
    ) -> Answer<Vec<Entry>> {
        let mut users = self.users_renamed(old, &new.id);
        if self.is_notified(old) || users.iter().any(|user| user.origin == Origin::File) {
            let why = voice.count(
                "The config file names {n}, so it must keep its name.",
                old.title(voice),
            );
            return Err(conflict(why).of_field("name"));
        }
        users
            .iter_mut()
            .for_each(|user| user.revision = new.revision.max(user.revision + 1));
        Ok(users)
    }

    pub(super) fn check_unused(&self, entry: &Entry, voice: Voice) -> Result<(), Refusal> {
        let mut users = Vec::from_iter(
            self.users_renamed(entry, "")
                .iter()
                .map(|user| user.title(voice)),
        );
        users.extend(
            self.is_notified(entry)
                .then(|| voice.say("the config file").to_owned()),
        );
        if users.is_empty() {
            return Ok(());
        }
        let values = [
            ("name", &entry.title(voice) as _),
            ("users", &users.join(voice.say(", ")) as _),
        ];
        Err(conflict(voice.fill(
            "Pages would be lost without {name}. First take it out of {users}.",
            &values,
        )))
    }
}
