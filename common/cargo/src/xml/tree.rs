//! XML as a tree of local names. It remembers what has been looked at, so that the rest can be listed.

use std::cell::{Cell, RefCell};

use quick_xml::{
    Reader,
    escape::{escape, unescape},
    events::{BytesStart, Event},
};
use towpath_wire::{Cause, cause};

use crate::{Message, Problem};

const MAX_DEPTH: usize = 40;
/// Elements and attributes together. A sound message of 8 MiB has about half as many.
const MAX_NODES: usize = 300_000;
/// Codes and paths are cut to these, because one of them can be repeated for each of many elements.
const MAX_CODE_BYTES: usize = 64;
const MAX_PATH_BYTES: usize = 300;
/// Attributes that only say how to read their element's text.
const QUALIFIERS: [&str; 3] = ["unitCode", "currencyID", "schemeID"];

#[derive(Default)]
pub(super) struct Element {
    pub(super) name: String,
    attributes: Vec<(String, String)>,
    text: String,
    children: Vec<Element>,
    is_read: Cell<bool>,
    lost_part: Cell<Option<&'static str>>,
    /// Why a conversion that drops or misreads this element would change the message's meaning.
    blocker: RefCell<Option<Cause>>,
}

/// The name of the first element, if the text gets that far.
pub(super) fn root_name(bytes: &[u8]) -> Option<String> {
    let mut reader = Reader::from_reader(bytes);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) | Event::Empty(tag) => {
                return Some(String::from_utf8_lossy(tag.local_name().as_ref()).into());
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

/// How many bytes the document at the start takes, with the comments after it. `None` if it is broken.
pub(crate) fn length(bytes: &[u8]) -> Option<usize> {
    // The reader would pass over a byte order mark without counting it.
    let start = bytes.iter().position(|&byte| byte == b'<')?;
    let mut reader = Reader::from_reader(&bytes[start..]);
    reader.config_mut().expand_empty_elements = true;
    let mut depth = 0;
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if depth < MAX_DEPTH => depth += 1,
            Event::Start(_) | Event::Eof => return None,
            Event::End(_) if depth > 1 => depth -= 1,
            Event::End(_) => break,
            _ => {}
        }
    }
    let mut end = start + reader.buffer_position() as usize;
    while bytes[end..].trim_ascii_start().starts_with(b"<!--") {
        end += bytes[end..].windows(3).position(|three| three == b"-->")? + 3;
    }
    Some(end)
}

fn truncated(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

impl Element {
    /// What follows the root is ignored. `first` is the number of the text's first line.
    pub(super) fn parse(text: &str, first: usize) -> Result<Self, Problem> {
        let (mut reader, mut open, mut nodes) = (Reader::from_str(text), Vec::new(), 0);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match Self::step(&mut reader, &mut open, &mut nodes) {
                _ if nodes > MAX_NODES => {
                    let cause = cause!(
                        "xml-too-large",
                        "it has more than {limit} elements and attributes; send it in parts",
                        limit = MAX_NODES
                    );
                    return Err(Problem::new(0, cause));
                }
                Ok(None) => {}
                Ok(Some(root)) => return Ok(root),
                Err(error) => {
                    let line = first
                        + text
                            .bytes()
                            .take(reader.buffer_position() as usize)
                            .filter(|&byte| byte == b'\n')
                            .count();
                    return Err(Problem::new(
                        line,
                        cause!(
                            "xml-broken",
                            "the XML is broken: {why}",
                            why = Cause::shown(&error).shortened(200)
                        ),
                    ));
                }
            }
        }
    }

    fn step(
        reader: &mut Reader<&[u8]>,
        open: &mut Vec<Self>,
        nodes: &mut usize,
    ) -> Result<Option<Self>, Box<dyn std::error::Error>> {
        let text = match reader.read_event()? {
            Event::Start(_) if open.len() == MAX_DEPTH => Err(cause!(
                "xml-too-deep",
                "it is nested more than {limit} deep",
                limit = MAX_DEPTH
            ))?,
            Event::Start(tag) => {
                let element = Self::begin(&tag)?;
                *nodes += 1 + element.attributes.len();
                open.push(element);
                return Ok(None);
            }
            Event::End(_) => {
                let done = open
                    .pop()
                    .ok_or_else(|| cause!("xml-stray-end", "an element ends that never began"))?;
                let Some(parent) = open.last_mut() else {
                    return Ok(Some(done));
                };
                parent.children.push(done);
                return Ok(None);
            }
            Event::Eof => Err(cause!("xml-cut-short", "it ends too early"))?,
            Event::Text(text) => text.decode()?.into_owned(),
            Event::CData(text) => text.decode()?.into_owned(),
            Event::GeneralRef(name) => unescape(&format!("&{};", name.decode()?))?.into_owned(),
            _ => String::new(),
        };
        open.last_mut()
            .into_iter()
            .for_each(|element| element.text += &text);
        Ok(None)
    }

    fn begin(tag: &BytesStart) -> Result<Self, Box<dyn std::error::Error>> {
        let (text, mut attributes) = (
            |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned(),
            Vec::new(),
        );
        for attribute in tag.attributes().with_checks(false).take(MAX_NODES) {
            let attribute = attribute?;
            let key = attribute.key.as_ref();
            let is_about_xml = key.starts_with(b"xmlns") || key.starts_with(b"xsi:");
            let value = if is_about_xml {
                String::new()
            } else {
                truncated(text(&attribute.value), MAX_CODE_BYTES)
            };
            attributes.push((text(attribute.key.local_name().as_ref()), value));
        }
        Ok(Self {
            name: text(tag.local_name().as_ref()),
            attributes,
            ..Self::default()
        })
    }

    /// The elements at a path of names with slashes between.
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

    /// Reads the first element at the path. Without one, the result is empty.
    pub(super) fn read_first<T: Default>(&self, path: &str, read: impl FnOnce(&Self) -> T) -> T {
        self.first(path).map(read).unwrap_or_default()
    }

    pub(super) fn read_each<T>(&self, path: &str, read: impl FnMut(&Self) -> T) -> Vec<T> {
        self.all(path).into_iter().map(read).collect()
    }

    pub(super) fn value(&self) -> String {
        self.is_read.set(true);
        self.text.trim().to_owned()
    }

    /// It counts as looked at only if it holds this text.
    pub(super) fn has_text(&self, text: &str) -> bool {
        let is_so = self.peek().eq_ignore_ascii_case(text);
        self.is_read.set(self.is_read() || is_so);
        is_so
    }

    pub(super) fn get(&self, path: &str) -> String {
        self.read_first(path, Self::value)
    }

    /// A code, in upper case.
    pub(super) fn code(&self, path: &str) -> String {
        truncated(self.get(path), MAX_CODE_BYTES).to_uppercase()
    }

    pub(super) fn attribute(&self, name: &str) -> &str {
        self.attributes
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }

    /// The first value of an attribute, here or anywhere below.
    pub(super) fn any_attribute(&self, name: &str) -> Option<&str> {
        Some(self.attribute(name))
            .filter(|value| !value.is_empty())
            .or_else(|| {
                self.children
                    .iter()
                    .find_map(|child| child.any_attribute(name))
            })
    }

    /// For what says nothing about the shipment.
    pub(super) fn ignore(&self, paths: &[&str]) {
        paths
            .iter()
            .flat_map(|path| self.all(path))
            .for_each(|element| element.is_read.set(true));
    }

    /// For what goes without saying if it has one of these texts. With any other it is listed as unread.
    pub(super) fn ignore_if_one_of(&self, path: &str, usual: &[&str]) {
        let is_usual = |element: &&Self| {
            usual
                .iter()
                .any(|text| text.eq_ignore_ascii_case(element.peek()))
        };
        self.all(path)
            .into_iter()
            .filter(is_usual)
            .for_each(|element| element.is_read.set(true));
    }

    /// Its text, which does not count as looked at.
    pub(super) fn peek(&self) -> &str {
        self.text.trim()
    }

    /// Forbids converting the message. `why` follows the element's path and text.
    pub(super) fn block_conversion(&self, why: Cause) {
        self.blocker.replace(Some(why));
    }

    /// Lists a part of its text as not carried.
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

    pub(super) fn is_read(&self) -> bool {
        self.is_read.get()
    }

    /// Notes in `message` each text and attribute that nobody has looked at, and each objection, after its path.
    pub(super) fn report(&self, path: &str, message: &mut Message) {
        for child in &self.children {
            let path = truncated(format!("{path}{}", child.name), MAX_PATH_BYTES);
            let text = child.peek();
            if let Some(why) = child.blocker.take() {
                let place = if text.is_empty() {
                    path.clone()
                } else {
                    format!("{path}: {text:.40}")
                };
                // The end of a long path says most.
                let start = place.ceil_char_boundary(place.len().saturating_sub(100));
                message
                    .blockers
                    .push(Cause::joined(" ", [place[start..].into(), why]));
            }
            let is_airport = child.name == "TypeCode" && text == "Airport";
            let is_unread = !child.is_read() && !text.is_empty() && !is_airport;
            message
                .unread
                .extend(is_unread.then(|| format!("{path}: {text:.200}")));
            message.unread.extend(
                child
                    .lost_part
                    .get()
                    .map(|part| format!("{path}: {part} of {text:.200}")),
            );
            let attributes = child
                .attributes
                .iter()
                .filter(|(key, value)| !value.is_empty() && !QUALIFIERS.contains(&key.as_str()));
            message
                .unread
                .extend(attributes.map(|(key, value)| format!("{path}/@{key:.64}: {value}")));
            child.report(&(path + "/"), message);
        }
    }

    /// Elements at a path, of which the last holds the text. It is left out of the document if that is empty.
    pub(super) fn leaf(path: &str, text: impl ToString) -> Self {
        match path.split_once('/') {
            Some((name, rest)) => Self::group(name, [Self::leaf(rest, text)]),
            None => Self {
                name: path.into(),
                text: text.to_string(),
                ..Self::default()
            },
        }
    }

    pub(super) fn group(name: &str, children: impl IntoIterator<Item = Self>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
        .and(children)
    }

    pub(super) fn and(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children
            .extend(children.into_iter().filter(|child| !child.is_empty()));
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.children.is_empty()
    }

    pub(super) fn with_attribute(mut self, name: &str, value: &str) -> Self {
        self.attributes
            .extend((!value.is_empty()).then(|| (name.into(), value.into())));
        self
    }

    /// The root and its children are in the namespace `rsm`, and all below them in `ram`.
    pub(super) fn write(&self, depth: usize, out: &mut String) {
        let (indent, name) = (
            "  ".repeat(depth),
            format!("{}:{}", if depth < 2 { "rsm" } else { "ram" }, self.name),
        );
        let attributes = String::from_iter(
            self.attributes
                .iter()
                .map(|(key, value)| format!(" {key}=\"{}\"", escape(value))),
        );
        *out += &format!(
            "{indent}<{name}{attributes}>{}",
            escape(self.text.replace(char::is_control, " "))
        );
        if !self.children.is_empty() {
            out.push('\n');
            self.children
                .iter()
                .for_each(|child| child.write(depth + 1, out));
            *out += &indent;
        }
        *out += &format!("</{name}>\n");
    }
}
