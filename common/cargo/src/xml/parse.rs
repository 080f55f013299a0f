//! Parses XML text into a tree of elements, within limits on depth and size.

use std::error::Error;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use towpath_wire::{Cause, cause};

use super::element::Element;
use crate::problem::CargoProblem;

const MAX_DEPTH: usize = 40;
/// The most elements and attributes together. A normal message of 8 MiB has about half as many.
const MAX_NODES: usize = 300_000;

/// Parses the document at the start of `text`, and ignores what follows its root. `first_line` is
/// the number of the text's first line.
pub(super) fn tree(text: &str, first_line: usize) -> Result<Element, CargoProblem> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut builder = XmlTreeBuilder::default();
    loop {
        let outcome = builder.read_event(&mut reader);
        if builder.node_count > MAX_NODES {
            let cause = cause!(
                "xml-too-large",
                "it has more than {limit} elements and attributes; send it in parts",
                limit = MAX_NODES
            );
            return Err(CargoProblem::of_file(cause));
        }
        match outcome {
            Ok(None) => {}
            Ok(Some(root)) => return Ok(root),
            Err(error) => {
                let read = text.bytes().take(reader.buffer_position() as usize);
                let line = first_line + read.filter(|&byte| byte == b'\n').count();
                return Err(CargoProblem::new(
                    line,
                    cause!(
                        "xml-broken",
                        "the XML is broken: {why}",
                        why = Cause::from_display(&error).truncated(200)
                    ),
                ));
            }
        }
    }
}

#[derive(Default)]
struct XmlTreeBuilder {
    /// The elements that have started and not yet ended, from the root down.
    open: Vec<Element>,
    node_count: usize,
}

impl XmlTreeBuilder {
    /// Adds the reader's next event to the tree. Returns the root once it has ended.
    fn read_event(
        &mut self,
        reader: &mut Reader<&[u8]>,
    ) -> Result<Option<Element>, Box<dyn Error>> {
        let open = &mut self.open;
        let text = match reader.read_event()? {
            Event::Start(_) if open.len() == MAX_DEPTH => Err(cause!(
                "xml-too-deep",
                "it is nested more than {limit} deep",
                limit = MAX_DEPTH
            ))?,
            Event::Start(tag) => {
                let element = start_element(&tag)?;
                self.node_count += 1 + element.attribute_count();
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
                parent.push_child(done);
                return Ok(None);
            }
            Event::Eof => Err(cause!("xml-cut-short", "it ends too early"))?,
            Event::Text(text) => text.decode()?.into_owned(),
            Event::CData(text) => text.decode()?.into_owned(),
            Event::GeneralRef(name) => unescape(&format!("&{};", name.decode()?))?.into_owned(),
            _ => String::new(),
        };
        if let Some(element) = open.last_mut() {
            element.push_text(&text);
        }
        Ok(None)
    }
}

fn start_element(tag: &BytesStart) -> Result<Element, Box<dyn Error>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut element = Element::named(text(tag.local_name().as_ref()));
    for attribute in tag.attributes().with_checks(false).take(MAX_NODES) {
        let attribute = attribute?;
        let key = attribute.key.as_ref();
        // Namespaces and schema locations lose their values, so that they are not listed as lost.
        let is_about_xml = key.starts_with(b"xmlns") || key.starts_with(b"xsi:");
        let value = if is_about_xml {
            String::new()
        } else {
            text(&attribute.value)
        };
        element.push_attribute(text(attribute.key.local_name().as_ref()), value);
    }
    Ok(element)
}

/// Returns the local name of the first element, unless the text is broken or ends before it.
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

/// Returns how many bytes the document at the start takes, with any comments after it. Returns
/// `None` if the document is broken.
pub(crate) fn length(bytes: &[u8]) -> Option<usize> {
    // The reader would skip a byte order mark without counting it.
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
