//! Cargo-IMP. One reader serves all versions of a type, and the latest is written.

mod ffm;
mod fhl;
mod fsu;
mod fwb;
mod parts;

use towpath_wire::{Cause, cause};

use crate::{Format, Message, Problem, envelope::NumberedLine, model::CargoDocument};

/// Of one message, without its line ends. It is less than XML's, since a few bytes here make a large part of the model.
const MAX_IMP_BYTES: usize = 1 << 20;
/// Each line starts a field, and so does each slash.
pub(crate) const MAX_FIELDS: usize = 100_000;

/// A line that starts with a tag or with no slash, and the lines with slashes that go on from it.
struct Segment<'a> {
    line: usize,
    text: &'a str,
    /// Without their first slash.
    continuations: Vec<(usize, &'a str)>,
}

impl<'a> Segment<'a> {
    /// The tag and what follows its slash. The tag is empty if there is none.
    fn tag_and_rest(&self) -> (&'a str, &'a str) {
        fields!(self.text, "([A-Z]{3})(?:/(.*))?")
            .map_or(("", self.text), |[tag, rest]| (tag, rest))
    }

    /// What follows the tag, if anything does, and then the further lines.
    fn lines(&self) -> impl Iterator<Item = (usize, &'a str)> {
        Some((self.line, self.tag_and_rest().1))
            .filter(|(_, rest)| !rest.is_empty())
            .into_iter()
            .chain(self.continuations.iter().copied())
    }

    fn texts(&self) -> impl Iterator<Item = &'a str> {
        self.lines().map(|(_, text)| text)
    }

    /// Hands each of its lines to `read`, and warns of those that it cannot.
    fn read_lines(&self, message: &mut Message, mut read: impl FnMut(&'a str) -> Option<()>) {
        for (line, text) in self.lines().filter(|(_, text)| read(text).is_none()) {
            message.unreadable_line(line, text);
        }
    }

    /// For a segment of one line, which has been read or not.
    fn finish(&self, read: Option<()>, message: &mut Message) {
        for (line, text) in read
            .is_none()
            .then_some((self.line, self.text))
            .into_iter()
            .chain(self.continuations.iter().copied())
        {
            message.unreadable_line(line, text);
        }
    }

    fn error(&self, form: Cause) -> Problem {
        Problem::new(
            self.line,
            cause!(
                "line-is-not",
                "{text} is not {form}",
                text = format!("{:.70}", self.text),
                form
            ),
        )
    }
}

impl Message {
    /// For a line that belongs to the message, and cannot be read. Without it the message may mean something else.
    fn unreadable_line(&mut self, line: usize, text: &str) {
        self.warn(
            line,
            cause!(
                "cargo-line-left-out",
                "{text} is not understood, and is left out",
                text = format!("{text:.70}")
            ),
        );
        self.blockers.push(cause!(
            "cargo-line-not-understood",
            "line {line}: {text} is not understood",
            line,
            text = format!("{text:.70}")
        ));
    }

    /// For a segment that the rest of the message does not depend on: one with an unknown tag, or a footer.
    fn ignore_segment(&mut self, segment: &Segment) {
        for &(line, text) in [(segment.line, segment.text)]
            .iter()
            .chain(&segment.continuations)
        {
            self.warn(
                line,
                cause!(
                    "cargo-line-left-out",
                    "{text} is not understood, and is left out",
                    text = format!("{text:.70}")
                ),
            );
            self.unread.push(format!("line {line}: {text:.200}"));
        }
    }

    /// The model has one place for each of `tags`, so a second such segment would replace the first. A segment for
    /// which `starts_group` holds makes room for all of them again.
    fn note_repeats(
        &mut self,
        segments: &[Segment],
        tags: &[&str],
        starts_group: fn(&Segment) -> bool,
    ) {
        let mut seen = Vec::new();
        for segment in segments {
            if starts_group(segment) {
                seen.clear();
            }
            let tag = segment.text.split('/').next().unwrap_or_default();
            if seen.contains(&tag) {
                self.blockers.push(cause!(
                    "cargo-second-segment",
                    "line {line}: there is a second {tag}",
                    line = segment.line,
                    tag
                ));
            } else if tags.contains(&tag) {
                seen.push(tag);
            }
        }
    }

    fn note_repeats_in_parties(&mut self, segments: &[Segment]) {
        self.note_repeats(segments, &["NAM", "ADR", "LOC"], |segment| {
            ["SHP", "CNE", "NFY"]
                .iter()
                .any(|tag| segment.text.starts_with(tag))
        });
    }
}

pub(crate) fn read(lines: &[NumberedLine], message: &mut Message) -> Result<(), Problem> {
    let Some((first, heading)) = lines.first() else {
        return Ok(());
    };
    let heading = heading.trim().to_uppercase();
    let Some([kind, version]) = fields!(&heading, "([A-Z]{3})(?:/([0-9]{1,3}))?") else {
        return Ok(());
    };
    (message.kind, message.version) = (
        Some(kind.into()),
        Some(version.to_owned()).filter(|version| !version.is_empty()),
    );
    let (read, versions): (fn(&[Segment], &mut Message) -> _, _) = match kind {
        "FFM" => (ffm::read, 5..=8),
        "FWB" => (fwb::read, 16..=17),
        "FHL" => (fhl::read, 4..=5),
        "FSU" | "FSA" => (fsu::read, 12..=15),
        _ => return Ok(()),
    };
    if !version
        .parse()
        .is_ok_and(|version| versions.contains(&version))
    {
        message.warn(
            *first,
            cause!(
                "cargo-unknown-version",
                "{heading} is read like the versions {first} to {last}",
                heading,
                first = versions.start(),
                last = versions.end()
            ),
        );
    }
    let upper = body(lines, message)?;
    let mut segments = Vec::<Segment>::new();
    for (line, text) in &upper {
        match (segments.last_mut(), text.strip_prefix('/')) {
            (Some(segment), Some(rest)) => segment.continuations.push((*line, rest)),
            _ => segments.push(Segment {
                line: *line,
                text,
                continuations: Vec::new(),
            }),
        }
    }
    if segments.is_empty() {
        return Err(Problem::new(
            *first,
            cause!("nothing-follows", "nothing follows {heading}", heading),
        ));
    }
    for segment in segments
        .iter()
        .filter(|segment| segment.text.starts_with("PART/"))
    {
        message.blockers.push(cause!(
            "cargo-part-of-message",
            "{text} makes it one part of a longer message",
            text = format!("{:.20}", segment.text)
        ));
    }
    message.document = Some((Format::Imp, read(&segments, message)?));
    Ok(())
}

/// The lines between the heading and the next message, in upper case.
fn body(lines: &[NumberedLine], message: &mut Message) -> Result<Vec<(usize, String)>, Problem> {
    let (mut body, mut bytes, mut count) = (Vec::new(), 0, 0);
    for (place, (line, text)) in lines.iter().enumerate() {
        let upper = text.trim_start().trim_end_matches('=').to_uppercase();
        if place > 0 && fields!(&upper, "(?:FFM|FWB|FHL|FSU|FSA)/[0-9]{1,3}") == Some([]) {
            message.has_more_messages = true;
            break;
        }
        (bytes, count) = (bytes + text.len(), count + text.split('/').count());
        if bytes > MAX_IMP_BYTES || count > MAX_FIELDS {
            let cause = cause!(
                "cargo-imp-too-large",
                "it has more than 1 MiB or {limit} fields of Cargo-IMP; send it in parts",
                limit = MAX_FIELDS
            );
            return Err(Problem::new(0, cause));
        }
        body.extend((place > 0).then_some((*line, upper)));
    }
    Ok(body)
}

/// The lines of a message that is being written.
#[derive(Default)]
struct ImpWriter(String);

impl ImpWriter {
    /// Slashes at its end are left out.
    fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref().trim_end_matches('/');
        if !line.is_empty() {
            self.0.extend([line, "\r\n"]);
        }
    }

    /// The tag stands before the first. Without any, there is no segment.
    fn segment(&mut self, tag: &str, lines: impl IntoIterator<Item = String>) {
        for (number, line) in lines
            .into_iter()
            .filter(|line| !line.is_empty())
            .enumerate()
        {
            self.line(format!("{}/{line}", if number == 0 { tag } else { "" }));
        }
    }
}

pub(crate) fn write(document: &CargoDocument) -> String {
    let mut out = ImpWriter::default();
    match document {
        CargoDocument::Manifest(manifest) => ffm::write(manifest, &mut out),
        CargoDocument::Waybill(waybill) => fwb::write(waybill, &mut out),
        CargoDocument::Houses(houses) => fhl::write(houses, &mut out),
        CargoDocument::Status(status) => fsu::write(status, &mut out),
    }
    out.0
}
