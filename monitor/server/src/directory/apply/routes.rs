//! Changes to the route tables that the monitor keeps.

use towpath_node::api::Answer;

use super::missing;
use crate::directory::{register::RegistryDraft, to_strings};

impl RegistryDraft {
    pub(super) fn set_routes(&mut self, name: &str, csv: String) -> Answer<()> {
        self.keep_routes(name, csv, "routes set")
    }

    pub(super) fn restore_routes(&mut self, name: &str) -> Answer<()> {
        self.require_network_admin()?;
        let Some(csv) = self.restored_routes.take() else {
            return Err(missing(
                self.by
                    .voice
                    .say("there is no such version of a route table"),
            ));
        };
        self.keep_routes(name, csv, "routes restored")
    }

    fn keep_routes(&mut self, name: &str, csv: String, action: &str) -> Answer<()> {
        self.require_network_admin()?;
        let name = self.fields().name("name", name)?;
        let rules = self.fields().routes(&csv)?.rule_count();
        self.note(action, None, None, format!("{name}; rules: {rules}"));
        self.register.routes.insert(name, csv);
        Ok(())
    }

    pub(super) fn remove_routes(&mut self, name: &str) -> Answer<()> {
        self.require_network_admin()?;
        let voice = self.by.voice;
        let name = self.fields().name("name", name)?;
        if self.register.routes.remove(&name).is_none() {
            return Err(missing(voice.count("there is no route table {n}", name)));
        }
        let users = to_strings(self.register.users_of_routes(&name));
        if !users.is_empty() {
            self.questions.push(voice.fill(
                "The route table {name} is in use. Without it, the mailboxes of these nodes send nothing: {nodes}",
                &[("name", &name), ("nodes", &users.join(", "))],
            ));
        }
        self.note("routes removed", None, None, name);
        Ok(())
    }
}
