//! Requests for shares, and the owners' decisions on them.

use towpath_node::api::{Answer, Refusal};
use towpath_wire::trust::{Membership, RequestState};

use super::{conflict, missing};
use crate::directory::{register::RegistryDraft, to_strings};

impl RegistryDraft {
    /// An approval may come before the request.
    pub(super) fn decide(
        &mut self,
        share: &str,
        node: &str,
        state: RequestState,
        reason: &str,
    ) -> Answer<()> {
        use RequestState::{Approved, Awaiting, Returned, Revoked};

        let voice = self.by.voice;
        let share = &self.fields().share("share", share)?;
        let node = &self.fields().name("node", node)?;
        self.require_operator_of(&share.source)?;
        let is_removed = self.node(node)?.membership() == Some(Membership::Removed);
        let needs_approval = self.share(share)?.needs_approval();
        let reason = self.fields().text("reason", reason, 1000)?;
        let record = self.register.request(share, node);
        let now = record.map(|record| record.request.state);
        // To approve again accepts a purpose that has been rewritten.
        let accepts_purpose =
            state == Approved && record.is_some_and(|record| record.approved_for.is_some());
        let both: [(&str, &dyn std::fmt::Display); 2] = [("share", share), ("node", node)];
        let why = match (state, now) {
            _ if !needs_approval => {
                voice.count("{n} is open to all, so there is nothing to decide", share)
            }
            _ if share.source == *node => voice.fill("{share} is {node}'s own", &both),
            _ if now == Some(state) && state != Returned && !accepts_purpose => return Ok(()),
            (Approved, _) if is_removed || !self.register.may_request(node, share) => {
                voice.fill("{node} has no right to {share}; allow it first", &both)
            }
            (Returned, _) if reason.is_empty() => {
                return Err(
                    Refusal::mistaken(voice.say("say why the request is returned"))
                        .of_field("reason"),
                );
            }
            (Approved, _) | (Returned, Some(Awaiting)) | (Revoked, Some(Approved)) => {
                self.set_request_state(share, node, state, &reason);
                return Ok(());
            }
            (_, None) => voice.fill("{node} has not requested {share}", &both),
            (_, Some(now)) => voice.fill(
                "the request of {node} for {share} is {state}",
                &[both[0], both[1], ("state", &voice.say(now.as_str()))],
            ),
        };
        Err(conflict(why))
    }

    pub(super) fn request(
        &mut self,
        share: &str,
        node: &str,
        purpose: Option<String>,
        place: Option<String>,
    ) -> Answer<()> {
        let voice = self.by.voice;
        let read = self.fields();
        let share = &read.share("share", share)?;
        let node = &read.name("node", node)?;
        let place = place.filter(|text| !text.trim().is_empty());
        let place = place.map(|text| read.name("place", &text)).transpose()?;
        self.require_operator_of(node)?;
        let asker = self.node(node)?.clone();
        let both: [(&str, &dyn std::fmt::Display); 2] = [("share", share), ("node", node)];

        // Whoever may not request the share is not told that it is there.
        let published = self
            .register
            .shares
            .get(share)
            .filter(|one| one.withdrawn_at.is_none());
        let Some(offered) = published.filter(|_| self.register.may_request(node, share)) else {
            return Err(missing(
                voice.fill("there is no share {share} that {node} may request", &both),
            ));
        };
        if share.source == *node {
            return Err(Refusal::mistaken(
                voice.fill("{share} is {node}'s own", &both),
            ));
        }
        let known = self
            .register
            .request(share, node)
            .map(|one| one.request.clone())
            .unwrap_or_default();
        let place = place.or(known.place.clone());
        let places = asker.places_for(offered.listing.of);
        let has_somewhere_to_save = match &place {
            Some(place) => places.contains(&place),
            None => asker.wants.iter().any(|want| want.from.matches(share)),
        };
        if !has_somewhere_to_save {
            let why = match places.is_empty() {
                true => voice.count(
                    "{n} offers no place for such a share; its config needs an [[offer]]",
                    node,
                ),
                false => voice.count(
                    "name a place that the node offers: {n}",
                    to_strings(places).join(", "),
                ),
            };
            return Err(Refusal::mistaken(why).of_field("place"));
        }
        if let (Some(old), Some(new)) = (&known.place, &place)
            && old != new
        {
            self.questions.push(voice.fill(
                "{node} saves {share} in {old}. A share has one such place, so saving it in {new} stops that.",
                &[both[0], both[1], ("old", old), ("new", new)],
            ));
        }
        let purpose = read.text("purpose", &purpose.unwrap_or(known.purpose), 1000)?;
        self.ask(share, node, &purpose).request.place = place;
        Ok(())
    }

    pub(super) fn withdraw(&mut self, share: &str, node: &str) -> Answer<()> {
        let share = &self.fields().share("share", share)?;
        let node = &self.fields().name("node", node)?;
        self.require_operator_of(node)?;
        if self.register.request(share, node).is_none() {
            let why = self.by.voice.fill(
                "{node} has not requested {share}",
                &[("share", share), ("node", node)],
            );
            return Err(missing(why));
        }
        self.set_request_state(share, node, RequestState::Withdrawn, "");
        Ok(())
    }
}
