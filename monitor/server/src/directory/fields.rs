//! Reads what people type into the directory's forms. A refusal is in their language, and names the field.

use std::collections::BTreeSet;

use towpath_cargo::Routes;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{Address, Cause, Name, ShareId, trust::Category};
use towpath_words::Voice;

use super::rights::RightSubject;

/// How many of a route table's bad rows a refusal names.
const MAX_PROBLEMS: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Fields(pub(crate) Voice);

fn mistaken(field: &str, why: impl Into<Cause>) -> Refusal {
    Refusal::mistaken(why).of_field(field)
}

fn quoted(text: &str) -> String {
    format!("{:.60}", text.trim())
}

/// Browsers take `.` and `..` in a link for folders.
pub(crate) fn is_only_dots(name: &str) -> bool {
    name.chars().all(|character| character == '.')
}

impl Fields {
    /// Of a node, place, group or route table. Names are lower case, so any letter case means the same one.
    pub(crate) fn name(self, field: &str, text: &str) -> Answer<Name> {
        text.trim().to_lowercase().parse().map_err(|_| {
            let why = self.0.count(
                "“{n}” is not a name: use up to 60 letters from a to z, digits and hyphens",
                quoted(text),
            );
            mistaken(field, why)
        })
    }

    pub(crate) fn share(self, field: &str, text: &str) -> Answer<ShareId> {
        text.trim().to_lowercase().parse().map_err(|_| {
            let why = self.0.count(
                "“{n}” is not a share: write its node and its name, as in centre.grid",
                quoted(text),
            );
            mistaken(field, why)
        })
    }

    pub(crate) fn address(self, field: &str, text: &str) -> Answer<Address> {
        let why = |error: towpath_wire::Invalid| self.0.cause(&error.0);
        text.trim()
            .parse()
            .map_err(|error| mistaken(field, why(error)))
    }

    pub(super) fn groups(self, names: &[String]) -> Answer<BTreeSet<Name>> {
        let names = names.iter().map(|name| name.trim().trim_start_matches('@'));
        names
            .filter(|name| !name.is_empty())
            .map(|name| self.name("groups", name))
            .collect()
    }

    /// A group, or else what `one` reads.
    pub(super) fn subject<T>(
        self,
        field: &str,
        text: &str,
        one: impl FnOnce(&str) -> Answer<T>,
    ) -> Answer<RightSubject<T>> {
        match text.trim().strip_prefix(['@', '＠']) {
            Some(group) => self.name(field, group).map(RightSubject::Group),
            None => one(text).map(RightSubject::One),
        }
    }

    pub(crate) fn category(self, field: &str, text: &str) -> Answer<Category> {
        let why = self
            .0
            .say("a category is up to 5 names of 1 to 60 characters with / between, such as weather/grids");
        text.trim().parse().map_err(|_| mistaken(field, why))
    }

    pub(super) fn new_category(self, field: &str, text: &str) -> Answer<Category> {
        let category = self.category(field, text)?;
        match category.names().iter().any(|name| is_only_dots(name)) {
            true => Err(mistaken(field, self.0.say("a name needs more than dots"))),
            false => Ok(category),
        }
    }

    pub(crate) fn text(self, field: &str, text: &str, most: usize) -> Answer<String> {
        match text.trim().chars().count() <= most {
            true => Ok(text.trim().to_owned()),
            false => Err(mistaken(
                field,
                self.0
                    .count("that is too long: write up to {n} characters", most),
            )),
        }
    }

    /// Refuses a name that differs from a `known` one only in letter case or spaces: it would be another organisation.
    pub(crate) fn organisation<'a>(
        self,
        text: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Answer<String> {
        let name = self.text("organisation", text, 100)?;
        let folded = |name: &str| String::from_iter(name.to_lowercase().split_whitespace());
        let alike = Vec::from_iter(
            known
                .into_iter()
                .filter(|known| folded(known) == folded(&name)),
        );
        match alike.first().filter(|_| !alike.contains(&name.as_str())) {
            Some(meant) => Err(mistaken(
                "organisation",
                self.0.count("that organisation is spelt “{n}”", meant),
            )),
            None => Ok(name),
        }
    }

    pub(crate) fn routes(self, csv: &str) -> Answer<Routes> {
        Routes::parse(csv).map_err(|rows| {
            let problems = rows
                .0
                .iter()
                .take(MAX_PROBLEMS)
                .map(|problem| self.0.cause(&Cause::shown(problem)));
            mistaken("csv", Vec::from_iter(problems).join(". "))
        })
    }
}
