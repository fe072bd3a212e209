//! What the pages share: one file that needs nothing else, with one look.
//!
//! Names reach a page only in its title and inside its packed data, and its script shows them only as text.

use std::io::{self, Write};

use base64::Engine;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use crate::terminal::Text;

pub struct Page<'a> {
    pub title: &'a str,
    pub style: &'static str,
    pub body: &'static str,
    /// What `unpacked()` gives the script.
    pub data: &'a [u8],
    pub script: &'static str,
}

impl Page<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(3));
        packed.write_all(self.data)?;
        write!(
            out,
            include_str!("frame.html"),
            title = markup(self.title),
            shared_style = include_str!("shared.css"),
            style = self.style,
            body = self.body,
            data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?),
            shared_script = include_str!("shared.js"),
            script = self.script,
        )
    }
}

/// Text for the inside of an XML or HTML element. XML cannot hold control characters or U+FFFE and U+FFFF at all.
pub fn markup(text: &str) -> String {
    let text = Text(text).to_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
