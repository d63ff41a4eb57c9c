//! The interactive pages: one file each, which needs no network.
//!
//! Everything from the target travels in base64 and is shown as text nodes, so no name can be markup.

mod code;
pub mod diff;
pub mod report;
mod timeline;

use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde::Serialize;

/// The lowest that fits its codes to the data. The size is most of the time that a page takes to open.
const COMPRESSION_LEVEL: u32 = 2;
const FRAME: &str = include_str!("page/frame.html");
const FLAME: &str = include_str!("page/flame.html");
const STYLE: &str = include_str!("page/style.css");
const SHARED_SCRIPTS: [&str; 4] = [
    include_str!("page/packet.js"),
    include_str!("page/dom.js"),
    include_str!("page/tree.js"),
    include_str!("page/flame.js"),
];

/// What `page/packet.js` reads: JSON, and lists of numbers that are too long for JSON.
#[derive(Serialize)]
struct Packet {
    json: String,
    columns: BTreeMap<&'static str, Vec<u32>>,
}

impl Packet {
    fn new(json: &impl Serialize) -> io::Result<Self> {
        Ok(Self { json: serde_json::to_string(json)?, columns: BTreeMap::new() })
    }

    fn add(&mut self, name: &'static str, column: impl IntoIterator<Item = u32>) {
        self.columns.insert(name, column.into_iter().collect());
    }

    /// A tree in depth-first order, as the number of nodes that end before each one begins.
    fn add_tree(&mut self, depths: &[u32]) {
        let mut open = 0;
        self.add(
            "ends",
            depths.iter().map(|&depth| std::mem::replace(&mut open, depth + 1) - depth),
        );
    }

    fn write(&self, id: &str, output: &mut dyn Write) -> io::Result<()> {
        write!(output, r#"<script type="text/plain" id="{id}">"#)?;
        let text = EncoderWriter::new(output, &BASE64_STANDARD);
        let mut compressed = DeflateEncoder::new(text, Compression::new(COMPRESSION_LEVEL));
        compressed.write_all(&postcard::to_stdvec(self).map_err(io::Error::other)?)?;
        writeln!(compressed.finish()?.finish()?, "</script>")
    }
}

fn write_page(
    body: &str,
    packets: &[(&str, Packet)],
    scripts: &[&str],
    output: &mut dyn Write,
) -> io::Result<()> {
    let parts = [("/* style */", STYLE), ("<!-- body -->", body), ("<!-- flame -->", FLAME)];
    let page =
        parts.into_iter().fold(FRAME.to_owned(), |page, (mark, part)| page.replace(mark, part));
    output.write_all(page.as_bytes())?;
    packets.iter().try_for_each(|(id, packet)| packet.write(id, output))?;
    // The modules become one, so their top-level names must be unique.
    writeln!(output, r#"<script type="module">"#)?;
    for script in SHARED_SCRIPTS.iter().chain(scripts) {
        let after_imports = script.rsplit_once(".js\";\n").map_or(*script, |(_, rest)| rest);
        output.write_all(after_imports.as_bytes())?;
    }
    writeln!(output, "</script>")
}
