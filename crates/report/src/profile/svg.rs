//! A flame graph as one picture, with no script. Each box names itself when pointed at.

use std::io::{self, Write};

use analysis::profile::CallTree;
use model::profile::Profile;

use super::{colour, words};
use crate::page::markup;
use crate::terminal::Text;

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const HEADER: u32 = 56;
const ROW: u32 = 17;
const LETTER: f64 = 6.7;
const NARROWEST: f64 = 1.0;
const MOST_VANISHED: usize = 3;

pub fn write(out: &mut dyn Write, profile: &Profile, tree: &CallTree) -> io::Result<()> {
    let inner = WIDTH - 2.0 * MARGIN;
    let blocks = tree.flame(NARROWEST / inner);
    let rows = blocks.iter().map(|block| block.depth + 1).max().unwrap_or(0);
    let key = words::base(&profile.measure, tree).map(|base| base + "; red has grown in share, blue has shrunk");
    let remarks: Vec<_> = key.into_iter().chain(words::vanished(&profile.measure, tree, MOST_VANISHED)).collect();
    let header = HEADER + remarks.len() as u32 * ROW;
    let height = header + rows * ROW + MARGIN as u32;
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="11" fill="#16181d">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="24" font-size="15" font-weight="bold">{}</text>
<text x="{MARGIN}" y="42" fill="#5b6270">{}</text>"##,
        markup(&words::title(profile)),
        markup(&words::extent(profile)),
    )?;
    for (remark, y) in remarks.iter().zip((42 + ROW..).step_by(ROW as usize)) {
        writeln!(out, r##"<text x="{MARGIN}" y="{y}" fill="#5b6270">{}</text>"##, markup(remark))?;
    }
    let amount = |weight| markup(&words::exact_amount(&profile.measure, weight));
    for block in &blocks {
        let (label, share, growth) = (tree.label(block.label), tree.share(block.weights), tree.growth(block.weights));
        let x = MARGIN + inner * block.start as f64 / tree.total.now as f64;
        let (y, width) = (header + (rows - 1 - block.depth) * ROW, inner * share);
        let (tint, change) = match tree.has_base() {
            true => (
                colour::tint_of_change(share, growth),
                format!(", {:+.2} points; {} in the base", 100.0 * growth, amount(block.weights.base)),
            ),
            false => (colour::tint_of(label), String::new()),
        };
        let [red, green, blue] = colour::rgb(tint);
        write!(
            out,
            r##"<g><title>{} ({}, {:.2}%{change})</title><rect x="{x:.1}" y="{y}" width="{:.1}" height="{}" fill="#{red:02x}{green:02x}{blue:02x}"/>"##,
            markup(&label.text),
            amount(block.weights.now),
            100.0 * share,
            (width - 0.5).max(NARROWEST),
            ROW - 1,
        )?;
        if let letters @ 3.. = ((width - 5.0) / LETTER) as usize {
            let text = markup(&words::shortened(&Text(&label.text).to_string(), letters));
            write!(out, r#"<text x="{:.1}" y="{}">{text}</text>"#, x + 3.0, y + 12)?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>")
}
