//! Detects a file's character encoding, and decodes its bytes into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use towpath_wire::{Cause, cause};

/// How far into a file the XML declaration may be. This leaves room for an envelope before it.
const MAX_DECLARATION_OFFSET: usize = 16 << 10;

/// The text of a file.
pub struct DecodedText<'a> {
    /// The text without its byte order mark. Invalid bytes are replaced, but ASCII is always kept,
    /// so that the message can still be routed.
    pub text: Cow<'a, str>,
    /// Set if `text` is not exactly what the file says, with the reason.
    pub fault: Option<Cause>,
}

/// Decodes by the byte order mark, or else by the XML declaration, or else as UTF-8.
pub fn decode(bytes: &[u8]) -> DecodedText<'_> {
    let label = declared_label(bytes);
    let declared = utf_16(bytes).or_else(|| {
        // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
        Encoding::for_label_no_replacement(label.as_ref()?.as_bytes())
            .map(Encoding::output_encoding)
    });
    let (text, used, is_malformed) = declared.unwrap_or(UTF_8).decode(bytes);
    let fault = match (declared, label) {
        (None, Some(label)) if !bytes.is_ascii() && Encoding::for_bom(bytes).is_none() => {
            Some(cause!(
                "cargo-unknown-encoding",
                "it declares the encoding {encoding}, which is not known; save it as UTF-8",
                encoding = label
            ))
        }
        _ if is_malformed => {
            let before = text
                .split(char::REPLACEMENT_CHARACTER)
                .next()
                .unwrap_or_default();
            let line = 1 + before.matches('\n').count();
            Some(cause!(
                "cargo-bad-bytes",
                "line {line} has bytes that are not {encoding}; save it as UTF-8",
                line,
                encoding = used.name()
            ))
        }
        _ => None,
    };
    DecodedText { text, fault }
}

/// Detects UTF-16 and its byte order, from a byte order mark or from how `<?` is encoded.
pub(crate) fn utf_16(bytes: &[u8]) -> Option<&'static Encoding> {
    match bytes {
        [0xff, 0xfe, ..] | [b'<', 0, b'?', 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, b'<', 0, b'?', ..] => Some(UTF_16BE),
        _ => None,
    }
}

/// The value of `encoding` in the XML declaration, if there is one.
fn declared_label(bytes: &[u8]) -> Option<String> {
    let head = &bytes[..bytes.len().min(MAX_DECLARATION_OFFSET)];
    let start = head.windows(5).position(|five| five == b"<?xml")?;
    let declaration = String::from_utf8_lossy(head[start..].split(|&byte| byte == b'>').next()?);
    let [label] = fields!(
        &declaration,
        r#"(?s).*\sencoding\s*=\s*["']([^"']{1,40})["'].*"#
    )?;
    Some(label.to_owned())
}
