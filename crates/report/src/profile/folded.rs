//! Folded stacks. With a base, each line has two counts: the base's, and then the profile's.

use std::io::{self, Write};

use analysis::profile::CallTree;
use model::profile::Measure;

use crate::terminal::Text;

pub fn write(out: &mut dyn Write, measure: &Measure, tree: &CallTree) -> io::Result<()> {
    // The format has no escape for its separator.
    let texts: Vec<String> = tree.labels.iter().map(|label| Text(&label.text).to_string().replace(';', ":")).collect();
    let mut path = Vec::new();
    for row in &tree.rows {
        path.extend(tree.labels_outwards(row.node));
        out.write_all(texts[row.thread_label as usize].as_bytes())?;
        while let Some(label) = path.pop() {
            out.write_all(b";")?;
            out.write_all(texts[label as usize].as_bytes())?;
        }
        if tree.has_base() {
            write!(out, " {}", measure.number(row.weights.base))?;
        }
        writeln!(out, " {}", measure.number(row.weights.now))?;
    }
    Ok(())
}
