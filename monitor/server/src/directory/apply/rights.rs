//! Gives and takes the right to request shares.

use std::collections::BTreeSet;

use towpath_node::api::{Answer, Refusal};
use towpath_wire::Name;

use super::missing;
use crate::directory::{
    change::RightsSelection,
    register::RegistryDraft,
    rights::{RequestRight, RightSubject},
};

const MAX_RIGHTS_AT_ONCE: usize = 10_000;

impl RegistryDraft {
    pub(super) fn allow(&mut self, rights: &RightsSelection) -> Answer<()> {
        let rights = self.read_rights(rights)?;
        self.ask_about_empty_groups(&rights);
        for right in rights {
            if self.register.rights.insert(right.clone()) {
                self.note_right("right given", &right);
            }
        }
        Ok(())
    }

    pub(super) fn disallow(&mut self, rights: &RightsSelection) -> Answer<()> {
        for right in self.read_rights(rights)? {
            if self.register.rights.remove(&right) {
                self.note_right("right taken", &right);
            }
        }
        if self.events.is_empty() {
            let why = self.by.voice.say(
                "there is no such right; a node may have its right through a group, such as @all",
            );
            return Err(missing(why).of_field("nodes"));
        }
        Ok(())
    }

    fn read_rights(
        &mut self,
        RightsSelection { nodes, shares }: &RightsSelection,
    ) -> Answer<Vec<RequestRight>> {
        let read = self.fields();
        if !(1..=MAX_RIGHTS_AT_ONCE).contains(&(nodes.len() * shares.len())) {
            let why = self
                .by
                .voice
                .say("name some nodes and some shares, for up to 10,000 rights at once");
            return Err(Refusal::mistaken(why));
        }
        let mut rights = Vec::new();
        for text in shares {
            let shares = read.subject("shares", text, |text| read.share("shares", text))?;
            match &shares {
                RightSubject::One(share) => {
                    let known = self
                        .require_operator_of(&share.source)
                        .and_then(|()| self.share(share).map(drop));
                    known.map_err(|refusal| refusal.of_field("shares"))?;
                }
                // A group may hold the shares of many organisations.
                RightSubject::Group(_) => self
                    .require_network_admin()
                    .map_err(|refusal| refusal.of_field("shares"))?,
            }
            for text in nodes {
                let nodes = read.subject("nodes", text, |text| read.name("nodes", text))?;
                if let RightSubject::One(node) = &nodes {
                    self.node(node)
                        .map_err(|refusal| refusal.of_field("nodes"))?;
                }
                rights.push(RequestRight {
                    shares: shares.clone(),
                    nodes,
                });
            }
        }
        Ok(rights)
    }

    /// A right may be given to a group before that has members, but more often the name is misspelt.
    fn ask_about_empty_groups(&mut self, rights: &[RequestRight]) {
        let voice = self.by.voice;
        let of_nodes =
            BTreeSet::from_iter(self.register.nodes.values().flat_map(|node| &node.groups));
        let of_shares = BTreeSet::from_iter(
            self.register
                .shares
                .values()
                .flat_map(|share| &share.groups),
        );
        let mut questions = BTreeSet::new();
        for right in rights {
            if let Some(group) = empty_group(&right.nodes, &of_nodes) {
                questions.insert(voice.count("No node is in the group @{n}.", group));
            }
            if let Some(group) = empty_group(&right.shares, &of_shares) {
                questions.insert(voice.count("No share is in the group @{n}.", group));
            }
        }
        self.questions.extend(questions);
    }

    fn note_right(&mut self, action: &str, right: &RequestRight) {
        let share = match &right.shares {
            RightSubject::One(share) => Some(share),
            RightSubject::Group(_) => None,
        };
        self.note(
            action,
            share,
            None,
            format!("shares: {}; nodes: {}", right.shares, right.nodes),
        );
    }
}

fn empty_group<'a, T: Clone + PartialEq>(
    subject: &'a RightSubject<T>,
    used: &BTreeSet<&Name>,
) -> Option<&'a Name> {
    match subject {
        RightSubject::Group(group) if *subject != RightSubject::all() && !used.contains(group) => {
            Some(group)
        }
        _ => None,
    }
}
