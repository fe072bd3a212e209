//! `stallscope report`: a recording, shown or exported.

mod comparison;
mod format;
mod input;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use analysis::profile::CallTree;
use anyhow::{Context, bail};
use format::Format;
use model::profile::{ALL_TIME, Profile, Sides};
use report::profile::{firefox, folded, html, json, pprof, summary, svg};

use crate::destination::{Destination, Rules};
use crate::duration;
use crate::output::{self, wrong_usage};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stallscope report stallscope.data                        a summary, as text
  stallscope report stallscope.data -o flame.html          a flame graph to open in a browser
  stallscope report long.data --from 2h --to 2h10m         ten minutes of a long recording
  stallscope report new.data --base old.data -o diff.html  what has changed
  stallscope report rank-*.data                            which rank is the straggler, and why")]
pub struct Arguments {
    /// Recordings, perf.data, `perf script` text, pprof, speedscope files, Chrome traces or folded stacks, gzipped or not; several merge, and - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The default follows the name given to -o, and is otherwise text
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write the summary as JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write to this file instead of standard output; .gz after the extension compresses it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE even if it is an input, a recording or a core
    #[arg(long, requires = "output")]
    force: bool,
    /// Leave out what came before this time, counted from the start of each file
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    from: Option<Duration>,
    /// Leave out what came after this time
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    to: Option<Duration>,
    /// Compare with this profile, function by function and over the same times; repeat it to merge several
    #[arg(long, value_name = "FILE")]
    base: Vec<PathBuf>,
    /// Keep only the threads whose label holds this text
    #[arg(long, value_name = "TEXT")]
    thread: Option<String>,
    /// Keep only these ranks
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    rank: Vec<u32>,
    /// Show CPython's own calls between Python frames in text, html and svg; the other formats always have them
    #[arg(long)]
    all: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let path = arguments.output.as_deref().filter(|&path| path != Path::new("-"));
    let by_name = || Some(Format::of(path?).unwrap_or_else(|refusal| wrong_usage(&refusal)));
    let format = arguments.json.then_some(Format::Json).or(arguments.format).or_else(by_name).unwrap_or(Format::Text);
    let micros = |time: Duration| time.as_micros() as u64;
    let window = arguments.from.map_or(ALL_TIME.start, micros)..arguments.to.map_or(ALL_TIME.end, micros);
    if window.is_empty() {
        wrong_usage("--from must be earlier than --to");
    } else if format == Format::Firefox && !arguments.base.is_empty() {
        wrong_usage("the Firefox format cannot hold a comparison; use --format html, or drop --base");
    } else if format == Format::Pprof && path.is_none() && io::stdout().is_terminal() {
        wrong_usage("pprof is a binary format; name a file with -o");
    }
    let inputs = [&arguments.files[..], &arguments.base].concat();
    let rules = Rules { force: arguments.force, inputs, is_private: false, is_binary: format == Format::Pprof };
    let destination = path.map(|path| Destination::check(path, rules)).transpose()?;

    let Sides { now: mut profile, mut base } = input::merged(&arguments.files, &window)?;
    if profile.window != window {
        bail!("a file has no times, so --from and --to cannot select from it");
    } else if window.start > profile.duration_us {
        let length = report::terminal::duration(Duration::from_micros(profile.duration_us));
        bail!("--from is past the end of the profile, which is {length} long");
    }
    match &mut base {
        Some(_) if !arguments.base.is_empty() => bail!("the file is a comparison already, so it takes no --base"),
        Some(_) if format == Format::Firefox => bail!("the file is a comparison, which the Firefox format cannot hold"),
        Some(base) => base.source = format!("the base in {}", comparison::name(&arguments.files)),
        None if arguments.base.is_empty() => {}
        None => base = Some(comparison::base(&arguments.base, &window)?),
    }
    if let Some(base) = &mut base {
        profile.agree_on_unit(base).context("cannot compare with the base")?;
        keep_chosen_threads(base, &arguments).context("in the base")?;
    }
    keep_chosen_threads(&mut profile, &arguments)?;
    let notices = profile.quality.notices.iter().chain(base.iter().flat_map(|base| &base.quality.notices));
    notices.for_each(|notice| output::warning(notice));
    if format == Format::Firefox && profile.timeline().is_thinned() {
        output::warning("this holds a weighted random share of the samples; --from and --to select a part in full");
    }

    let write = |out: &mut dyn Write| write(out, format, &profile, base.as_ref(), arguments.all);
    match destination {
        Some(file) if format == Format::Text => file.write(|out| output::unstyled(out, write))?,
        Some(file) if format == Format::Pprof => file.write_packed(write)?,
        Some(file) => file.write(write)?,
        None if format == Format::Text => output::styled(write)?,
        None => output::plain(write)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn keep_chosen_threads(profile: &mut Profile, arguments: &Arguments) -> anyhow::Result<()> {
    if arguments.thread.is_none() && arguments.rank.is_empty() {
        return Ok(());
    }
    let text = arguments.thread.as_deref().unwrap_or("").to_lowercase();
    let kept = profile.threads.iter().zip(profile.labels()).map(|(thread, label)| {
        let rank = profile.processes[thread.process.0 as usize].rank;
        let in_rank = arguments.rank.is_empty() || rank.is_some_and(|rank| arguments.rank.contains(&rank));
        in_rank && label.to_lowercase().contains(&text)
    });
    let kept: Vec<bool> = kept.collect();
    if !kept.contains(&true) {
        bail!("no thread matches --thread and --rank; the report without them lists the threads and ranks");
    }
    profile.keep_threads(|thread| kept[thread.0 as usize]);
    Ok(())
}

fn write(out: &mut dyn Write, format: Format, profile: &Profile, base: Option<&Profile>, all: bool) -> io::Result<()> {
    let tree = || CallTree::new(profile, base, all || format == Format::Folded, runtimes::LEXICON);
    match format {
        Format::Text => summary::write(out, profile, &tree()),
        Format::Html => html::write(out, profile, base, &tree()),
        Format::Svg => svg::write(out, profile, &tree()),
        Format::Folded => folded::write(out, &profile.measure, &tree()),
        Format::Pprof => pprof::write(out, profile, base),
        Format::Firefox => firefox::write(out, profile),
        Format::Json => output::write_json(out, &json::Document::new(profile, &tree())),
    }
}
