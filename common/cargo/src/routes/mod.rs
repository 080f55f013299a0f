//! Route tables, which choose the recipients of a letter from its content.
//!
//! A table is a CSV file with one rule in each row. Of the *content rules* that match a message,
//! the heaviest win, unless the sender has named recipients. Each matching *fixed rule* adds its
//! recipients in any case. `parse` reads a table, and `rule` checks and matches one row.

mod parse;
mod rule;

use std::collections::BTreeSet;

use rule::{RouteRule, column_values, join_addresses};
use serde::Serialize;
use towpath_wire::{Address, Cause, cause};

use crate::message::CargoMessage;
use crate::problem::CargoProblem;

/// A checked route table.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RouteTable(Vec<RouteRule>);

/// Everything that is wrong with a route table, row by row.
#[derive(Debug, thiserror::Error)]
#[error("{}", Cause::joined(". ", .0.iter().take(20).map(|problem| Cause::from_display(problem))))]
pub struct RouteTableErrors(pub Vec<CargoProblem>);

/// The recipients of a message, and how they were chosen.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RouteChoice {
    /// All recipients, each once. Those that only fixed rules name come last.
    pub to: Vec<Address>,
    /// The recipients that fixed rules name.
    #[serde(skip)]
    pub fixed: Vec<Address>,
    pub by: ChosenBy,
    /// The weight of the content rules that won, or 0 if none did.
    pub weight: u32,
    /// One explanation for each source of recipients.
    pub reasons: Vec<Cause>,
}

/// What decided the recipients.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChosenBy {
    /// The sender named them, in the envelope or apart from it.
    Sender,
    /// Only fixed rules matched.
    System,
    /// The heaviest rules that match the message's content.
    Content,
}

impl RouteTable {
    /// Reads a table as a spreadsheet saves it. The error names every row that is wrong.
    pub fn parse(text: &str) -> Result<Self, RouteTableErrors> {
        parse::rules(text).map(Self).map_err(RouteTableErrors)
    }

    /// Decodes the bytes of a table's file, by its byte order mark if it has one.
    ///
    /// A file that is not valid UTF-8 is read as GBK, in which a Chinese spreadsheet saves `是`
    /// (yes). All other cells that matter are ASCII, so any other code page only spoils the notes.
    pub fn decode(bytes: &[u8]) -> String {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed
            && let Some(text) =
                encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(bytes)
        {
            return text.into_owned();
        }
        text.into_owned()
    }

    pub fn rule_count(&self) -> usize {
        self.0.len()
    }

    /// Whether a fixed rule for this sender depends on the type. If so, the messages in one file
    /// may have different recipients, even when the sender names recipients for the file.
    pub fn has_fixed_rule_by_type(&self, sender: &[Address]) -> bool {
        self.0
            .iter()
            .any(|rule| rule.is_fixed && rule.names_type() && rule.matches_sender(sender))
    }

    /// Chooses a message's recipients, or returns `None` if nobody would get it.
    ///
    /// `sender` is an address with its aliases. `named` are recipients that the sender has named
    /// apart from the envelope, and they replace those of the envelope.
    pub fn choose(
        &self,
        message: &CargoMessage,
        sender: &[Address],
        named: &[Address],
    ) -> Option<RouteChoice> {
        let values = column_values(message.facts());
        let (fixed_rules, mut content_rules): (Vec<_>, Vec<_>) = self
            .0
            .iter()
            .filter(|rule| rule.matches(&values, sender))
            .partition(|rule| rule.is_fixed);

        let envelope = message.envelope.as_ref();
        let named = match envelope {
            Some(envelope) if named.is_empty() => &envelope.to[..],
            _ => named,
        };
        // A misspelt address shows that the sender meant to choose, so the content must not.
        let is_misspelt = envelope.is_some_and(|envelope| !envelope.misspelt.is_empty());
        let routes_by_content = named.is_empty() && !is_misspelt && message.format().is_some();
        let weight = if routes_by_content {
            content_rules.iter().map(|rule| rule.weight()).max()
        } else {
            None
        };
        content_rules.retain(|rule| Some(rule.weight()) == weight);
        let rules = [&content_rules[..], &fixed_rules].concat();

        let mut seen = BTreeSet::new();
        let recipients = named.iter().chain(rules.iter().flat_map(|rule| &rule.to));
        let to = Vec::from_iter(recipients.filter(|to| seen.insert(*to)).cloned());
        if to.is_empty() {
            return None;
        }
        let fixed = BTreeSet::from_iter(fixed_rules.iter().flat_map(|rule| rule.to.clone()));
        let by = match (named, weight) {
            ([_, ..], _) => ChosenBy::Sender,
            (_, Some(_)) => ChosenBy::Content,
            _ => ChosenBy::System,
        };
        let mut reasons = Vec::new();
        if by == ChosenBy::Sender {
            reasons.push(cause!(
                "route-named-by-sender",
                "the sender names {to}",
                to = join_addresses(named)
            ));
        }
        reasons.extend(rules.iter().map(|rule| rule.reason()));
        Some(RouteChoice {
            to,
            fixed: Vec::from_iter(fixed),
            by,
            weight: weight.unwrap_or(0),
            reasons,
        })
    }
}
