//! A tree of XML elements that remembers which of them have been read.
//!
//! Reading an element's text marks it. Whatever is still unmarked at the end is listed as lost by a
//! conversion, so a reader cannot drop anything silently.

use std::cell::{Cell, RefCell};

use quick_xml::escape::escape;
use towpath_wire::Cause;

use crate::diagnostics::Diagnostics;

/// Codes and paths are cut to these lengths, because one of them can be repeated for each of many
/// elements.
const MAX_CODE_BYTES: usize = 64;
const MAX_PATH_BYTES: usize = 300;
/// Attributes that only say how to read their element's text.
const QUALIFIERS: [&str; 3] = ["unitCode", "currencyID", "schemeID"];

/// The path of an element without which a message cannot be identified.
pub(super) type MissingElement = &'static str;

/// An XML element, known by its local name. A path is a list of such names with slashes between.
#[derive(Default)]
pub(super) struct Element {
    pub(super) name: String,
    attributes: Vec<(String, String)>,
    text: String,
    children: Vec<Element>,
    /// Whether a reader has used or deliberately ignored the text.
    is_read: Cell<bool>,
    /// A part of the text that the model has no place for, such as "the seconds".
    lost_part: Cell<Option<&'static str>>,
    /// Why converting the message would change the meaning of this element.
    blocker: RefCell<Option<Cause>>,
}

/// Reading.
impl Element {
    /// All elements at `path` below this one.
    pub(super) fn all(&self, path: &str) -> Vec<&Self> {
        path.split('/').fold(vec![self], |found, name| {
            found
                .into_iter()
                .flat_map(|one| &one.children)
                .filter(|child| child.name == name)
                .collect()
        })
    }

    pub(super) fn first(&self, path: &str) -> Option<&Self> {
        self.all(path).first().copied()
    }

    /// Calls `read` on the first element at `path`. Without such an element, returns the default.
    pub(super) fn read_first<T: Default>(&self, path: &str, read: impl FnOnce(&Self) -> T) -> T {
        self.first(path).map(read).unwrap_or_default()
    }

    pub(super) fn read_each<T>(&self, path: &str, read: impl FnMut(&Self) -> T) -> Vec<T> {
        self.all(path).into_iter().map(read).collect()
    }

    /// Returns the text, and marks it as read.
    pub(super) fn value(&self) -> String {
        self.is_read.set(true);
        self.text.trim().to_owned()
    }

    /// Whether the element holds `text`, in any letter case. Only then is it marked as read.
    pub(super) fn has_text(&self, text: &str) -> bool {
        let is_so = self.peek().eq_ignore_ascii_case(text);
        self.is_read.set(self.is_read() || is_so);
        is_so
    }

    /// The [`Self::value`] of the first element at `path`, or an empty string.
    pub(super) fn get(&self, path: &str) -> String {
        self.read_first(path, Self::value)
    }

    /// Like [`Self::get`], but in upper case and cut to the length of a code.
    pub(super) fn code(&self, path: &str) -> String {
        truncated(self.get(path), MAX_CODE_BYTES).to_uppercase()
    }

    /// The value of an attribute, or an empty string.
    pub(super) fn attribute(&self, name: &str) -> &str {
        self.attributes
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }

    /// The first value of an attribute, here or anywhere below.
    pub(super) fn any_attribute(&self, name: &str) -> Option<&str> {
        match self.attribute(name) {
            "" => self
                .children
                .iter()
                .find_map(|child| child.any_attribute(name)),
            value => Some(value),
        }
    }

    /// Marks elements as read that say nothing about the shipment.
    pub(super) fn ignore(&self, paths: &[&str]) {
        for element in paths.iter().flat_map(|path| self.all(path)) {
            element.mark_read();
        }
    }

    /// Marks the elements at `path` as read if they hold one of the `usual` texts, which Cargo-IMP
    /// implies. Any other text will be listed as lost.
    pub(super) fn ignore_if_one_of(&self, path: &str, usual: &[&str]) {
        for element in self.all(path) {
            if usual
                .iter()
                .any(|text| text.eq_ignore_ascii_case(element.peek()))
            {
                element.mark_read();
            }
        }
    }

    /// Returns the text without marking it as read.
    pub(super) fn peek(&self) -> &str {
        self.text.trim()
    }

    /// Forbids converting the message. In the refusal, `why` follows the element's path and text.
    pub(super) fn block_conversion(&self, why: Cause) {
        self.blocker.replace(Some(why));
    }

    /// Records that a part of the text cannot be carried.
    pub(super) fn note_lost_part(&self, part: &'static str) {
        self.lost_part.set(Some(part));
    }

    /// Calls `visit` for every element below this one.
    pub(super) fn for_each_descendant(&self, visit: &impl Fn(&Self)) {
        for child in &self.children {
            visit(child);
            child.for_each_descendant(visit);
        }
    }

    pub(super) fn mark_read(&self) {
        self.is_read.set(true);
    }

    pub(super) fn is_read(&self) -> bool {
        self.is_read.get()
    }

    /// Records every blocker, unread text and unread attribute below this element. `path` is this
    /// element's own path with a slash at its end, or empty for the root.
    pub(super) fn report(&self, path: &str, diagnostics: &mut Diagnostics) {
        for child in &self.children {
            let path = truncated(format!("{path}{}", child.name), MAX_PATH_BYTES);
            child.report_own(&path, diagnostics);
            child.report(&(path + "/"), diagnostics);
        }
    }

    fn report_own(&self, path: &str, diagnostics: &mut Diagnostics) {
        let text = self.peek();
        if let Some(why) = self.blocker.take() {
            let place = if text.is_empty() {
                path.to_owned()
            } else {
                format!("{path}: {text:.40}")
            };
            // The end of a long path is the part that says most.
            let start = place.ceil_char_boundary(place.len().saturating_sub(100));
            diagnostics
                .blockers
                .push(Cause::joined(" ", [place[start..].into(), why]));
        }
        let unread = &mut diagnostics.unread;
        // Every location in Cargo-IMP is an airport, so saying that is no detail.
        let is_airport = self.name == "TypeCode" && text == "Airport";
        if !self.is_read() && !text.is_empty() && !is_airport {
            unread.push(format!("{path}: {text:.200}"));
        }
        if let Some(part) = self.lost_part.get() {
            unread.push(format!("{path}: {part} of {text:.200}"));
        }
        for (key, value) in &self.attributes {
            if !value.is_empty() && !QUALIFIERS.contains(&key.as_str()) {
                unread.push(format!("{path}/@{key:.64}: {value}"));
            }
        }
    }
}

/// Building a tree in the parser. These methods keep what is empty.
impl Element {
    pub(super) fn push_child(&mut self, child: Self) {
        self.children.push(child);
    }

    pub(super) fn push_text(&mut self, text: &str) {
        self.text += text;
    }

    pub(super) fn push_attribute(&mut self, name: String, value: String) {
        self.attributes
            .push((name, truncated(value, MAX_CODE_BYTES)));
    }

    pub(super) fn attribute_count(&self) -> usize {
        self.attributes.len()
    }
}

/// Building a document to write. These methods leave out what is empty, so a writer need not test
/// each optional field.
impl Element {
    pub(super) fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Nested elements along `path`, of which the innermost holds `text`.
    pub(super) fn leaf(path: &str, text: impl ToString) -> Self {
        match path.split_once('/') {
            Some((name, rest)) => Self::named(name).field(rest, text),
            None => Self {
                text: text.to_string(),
                ..Self::named(path)
            },
        }
    }

    /// Appends a [`Self::leaf`].
    pub(super) fn field(self, path: &str, text: impl ToString) -> Self {
        self.child(Self::leaf(path, text))
    }

    pub(super) fn child(self, child: Self) -> Self {
        self.children([child])
    }

    pub(super) fn children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children
            .extend(children.into_iter().filter(|child| !child.is_empty()));
        self
    }

    pub(super) fn with_attribute(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.attributes.push((name.into(), value.into()));
        }
        self
    }

    fn is_empty(&self) -> bool {
        self.text.is_empty() && self.children.is_empty()
    }

    /// Appends the element to `out` as indented XML. The root (at `depth` 0) and its children are
    /// in the namespace `rsm`, and everything below them is in `ram`.
    pub(super) fn write(&self, depth: usize, out: &mut String) {
        let indent = "  ".repeat(depth);
        let namespace = if depth < 2 { "rsm" } else { "ram" };
        let name = format!("{namespace}:{}", self.name);
        let attributes = self
            .attributes
            .iter()
            .map(|(key, value)| format!(" {key}=\"{}\"", escape(value)));
        let attributes = String::from_iter(attributes);
        let text = escape(self.text.replace(char::is_control, " "));
        *out += &format!("{indent}<{name}{attributes}>{text}");
        if !self.children.is_empty() {
            out.push('\n');
            for child in &self.children {
                child.write(depth + 1, out);
            }
            *out += &indent;
        }
        *out += &format!("</{name}>\n");
    }
}

fn truncated(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}
