//! `stallscope man`: manual pages, made from the same definitions as `--help`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::destination::{Destination, Rules};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  stallscope man ~/.local/share/man/man1 && man stallscope-why")]
pub struct Arguments {
    /// Where to write them; it is created if need be
    folder: PathBuf,
}

pub fn run(arguments: Arguments, command: clap::Command) -> anyhow::Result<ExitCode> {
    let folder = arguments.folder;
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot write the pages to {}", folder.display()))?;
    write(&built(command), &folder)?;
    Ok(ExitCode::SUCCESS)
}

fn built(command: clap::Command) -> clap::Command {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    command
}

fn write(command: &clap::Command, folder: &std::path::Path) -> anyhow::Result<()> {
    // The generator would run the examples together as one paragraph.
    let examples = command.get_after_long_help().or(command.get_after_help()).map(ToString::to_string);
    let page = clap_mangen::Man::new(command.clone().after_help(None).after_long_help(None))
        .source(concat!("stallscope ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    if let Some(examples) = examples {
        text.extend(b".SH EXAMPLES\n.nf\n");
        for line in examples.lines().filter(|line| !matches!(*line, "Example:" | "Examples:")) {
            let line = line.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
            text.extend(format!("\\&{line}\n").bytes());
        }
        text.extend(b".fi\n");
    }
    Destination::check(&folder.join(page.get_filename()), Rules::default())?.write(|out| out.write_all(&text))?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write(inner, folder))
}
