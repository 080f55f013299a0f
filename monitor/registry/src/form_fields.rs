//! Parses what people type into forms and commands. A refusal is in their language, and names the
//! field.

use std::collections::BTreeSet;

use towpath_cargo::RouteTable;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::trust::Category;
use towpath_wire::{Address, Cause, Name, ShareId};
use towpath_words::Locale;

use crate::edit_checks::is_only_dots;
use crate::rights::RightSubject;

/// How many of a route table's bad rows a refusal names.
const MAX_PROBLEMS: usize = 20;

/// Parses fields for a person with this locale. In each method, `field` is the name that a refusal
/// gives.
#[derive(Clone, Copy)]
pub struct FieldParser(pub Locale);

impl FieldParser {
    /// Parses the name of a node, place, group or route table. Names are in lower case, so any
    /// letter case means the same name.
    pub fn name(self, field: &str, text: &str) -> ApiResult<Name> {
        text.trim().to_lowercase().parse().map_err(|_| {
            let why = self.0.count(
                "“{n}” is not a name: use up to 60 letters from a to z, digits and hyphens",
                excerpt(text),
            );
            mistaken(field, why)
        })
    }

    pub fn share(self, field: &str, text: &str) -> ApiResult<ShareId> {
        text.trim().to_lowercase().parse().map_err(|_| {
            let why = self.0.count(
                "“{n}” is not a share: write its node and its name, as in centre.grid",
                excerpt(text),
            );
            mistaken(field, why)
        })
    }

    pub fn address(self, field: &str, text: &str) -> ApiResult<Address> {
        let why = |error: towpath_wire::InvalidValue| self.0.cause(&error.0);
        text.trim()
            .parse()
            .map_err(|error| mistaken(field, why(error)))
    }

    /// Parses the names of groups. Each may begin with `@`, and empty ones are skipped.
    pub(crate) fn groups(self, names: &[String]) -> ApiResult<BTreeSet<Name>> {
        let names = names.iter().map(|name| name.trim().trim_start_matches('@'));
        names
            .filter(|name| !name.is_empty())
            .map(|name| self.name("groups", name))
            .collect()
    }

    /// Parses a group if the text begins with `@`. Otherwise `parse_one` parses a single node or
    /// share.
    pub(crate) fn subject<T>(
        self,
        field: &str,
        text: &str,
        parse_one: impl FnOnce(&str) -> ApiResult<T>,
    ) -> ApiResult<RightSubject<T>> {
        match text.trim().strip_prefix(['@', '＠']) {
            Some(group) => self.name(field, group).map(RightSubject::Group),
            None => parse_one(text).map(RightSubject::One),
        }
    }

    pub fn category(self, field: &str, text: &str) -> ApiResult<Category> {
        let why = self
            .0
            .say("a category is up to 5 names of 1 to 60 characters with / between, such as weather/grids");
        text.trim().parse().map_err(|_| mistaken(field, why))
    }

    /// Parses a category that is about to be made. The rules are stricter than for an existing one.
    pub(crate) fn new_category(self, field: &str, text: &str) -> ApiResult<Category> {
        let category = self.category(field, text)?;
        if category.names().iter().any(|name| is_only_dots(name)) {
            return Err(mistaken(field, self.0.say("a name needs more than dots")));
        }
        Ok(category)
    }

    /// Trims a free text, and refuses it if it is too long.
    pub fn text(self, field: &str, text: &str, max_chars: usize) -> ApiResult<String> {
        let text = text.trim();
        if text.chars().count() > max_chars {
            let why = self
                .0
                .count("that is too long: write up to {n} characters", max_chars);
            return Err(mistaken(field, why));
        }
        Ok(text.to_owned())
    }

    /// Parses the name of an organisation. A name that differs from a `known` one only in letter
    /// case or spaces is refused, because it would silently make another organisation.
    pub fn organisation<'a>(
        self,
        text: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> ApiResult<String> {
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

    /// Parses a route table.
    pub fn routes(self, csv: &str) -> ApiResult<RouteTable> {
        RouteTable::parse(csv).map_err(|rows| {
            let problems = rows
                .0
                .iter()
                .take(MAX_PROBLEMS)
                .map(|problem| self.0.cause(&Cause::from_display(problem)));
            mistaken("csv", Vec::from_iter(problems).join(". "))
        })
    }
}

/// Each of these names as a text, for a view, a refusal or the audit log.
pub(crate) fn to_strings<T: ToString>(names: impl IntoIterator<Item = T>) -> Vec<String> {
    names.into_iter().map(|name| name.to_string()).collect()
}

fn mistaken(field: &str, why: impl Into<Cause>) -> ApiError {
    ApiError::bad_request(why).in_field(field)
}

/// The beginning of a person's text, for quoting in a refusal.
fn excerpt(text: &str) -> String {
    format!("{:.60}", text.trim())
}
