//! Writes the container of an xlsx or docx file, from front to back. It is a zip archive whose
//! files are called *parts*, and hold XML.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use towpath_runtime::lock;
use zip::ZipWriter;
use zip::write::{SimpleFileOptions, StreamWriter};

pub(super) const SCHEMAS: &str = "http://schemas.openxmlformats.org";
const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#;

/// What the archive has written and nobody has taken yet. It is shared, because the zip writer owns
/// its output.
#[derive(Clone, Default)]
struct OutputBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for OutputBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An archive that is being written.
pub(super) struct OfficePackage {
    zip: ZipWriter<StreamWriter<OutputBuffer>>,
    ready: OutputBuffer,
}

impl OfficePackage {
    /// Begins an archive with its list of media types. Each of `types` is a part's name and the end
    /// of its media type, and the first is the main part. Any other part has `default_type`.
    pub(super) fn begin(types: &[(&str, &str)], default_type: &str) -> Result<Self> {
        let ready = OutputBuffer::default();
        let mut package = Self {
            zip: ZipWriter::new_stream(ready.clone()),
            ready,
        };
        let office = "application/vnd.openxmlformats-officedocument";
        let overrides = String::from_iter(types.iter().map(|(name, kind)| {
            format!(r#"<Override PartName="/{name}" ContentType="{office}.{kind}+xml"/>"#)
        }));
        package.begin_part("[Content_Types].xml")?;
        package.write(&format!(
            r#"<Types xmlns="{SCHEMAS}/package/2006/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
<Default Extension="xml" ContentType="{default_type}"/>{overrides}</Types>"#
        ))?;
        package.relationships("_rels/.rels", [("officeDocument", types[0].0.to_owned())])?;
        Ok(package)
    }

    /// Ends the present part and begins another.
    pub(super) fn begin_part(&mut self, name: &str) -> Result<()> {
        self.zip.start_file(name, SimpleFileOptions::default())?;
        self.write(DECLARATION)
    }

    pub(super) fn write(&mut self, xml: &str) -> Result<()> {
        Ok(self.zip.write_all(xml.as_bytes())?)
    }

    /// Writes a part that lists relationships. Each target is a kind and a part's name. They get
    /// the ids `r1`, `r2` and so on.
    pub(super) fn relationships(
        &mut self,
        name: &str,
        targets: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Result<()> {
        self.begin_part(name)?;
        self.write(&format!(
            r#"<Relationships xmlns="{SCHEMAS}/package/2006/relationships">"#
        ))?;
        for (number, (kind, target)) in (1..).zip(targets) {
            self.write(&format!(
                r#"<Relationship Id="r{number}" Type="{SCHEMAS}/officeDocument/2006/relationships/{kind}" Target="{target}"/>"#
            ))?;
        }
        self.write("</Relationships>")
    }

    /// Returns the bytes that were written since the last call.
    pub(super) fn take_ready(&mut self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.ready.0))
    }

    /// Returns the rest of the file, which ends with the archive's index. No program opens the file
    /// without that.
    pub(super) fn finish(self) -> Result<Vec<u8>> {
        self.zip.finish()?;
        Ok(std::mem::take(&mut lock(&self.ready.0)))
    }
}
