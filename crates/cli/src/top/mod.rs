//! `stallscope top`: the profile, live in the terminal.

mod json;
mod screen;
mod tables;
mod terminal;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use capture::sampler::Sampler;
use model::recording::Reader;
use ratatui::crossterm::event::Event;
use screen::{Answer, Screen};
use sys::signals;
use terminal::Terminal;

use crate::given::Given;
use crate::record::sampling::Sampling;
use crate::{duration, output};

const REFRESH: Duration = Duration::from_millis(500);
const KEY_PATIENCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stallscope top 4242                the functions that use its CPU
  stallscope top 4242 --mode wall    its bottlenecks, and the time that its threads wait")]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// Write a line of JSON for each window, as `report --json` does; needs no terminal
    #[arg(long)]
    json: bool,
    /// How far back the view reaches
    #[arg(long, value_name = "D", value_parser = duration::parse, default_value = "10s")]
    window: Duration,
    #[command(flatten)]
    sampling: Sampling,
}

/// A recording that is read as it is written.
#[derive(Clone, Copy)]
struct Pipe<'a>(&'a RefCell<VecDeque<u8>>);

impl Write for Pipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Pipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(buffer)
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let targets = arguments.sampling.targets(&arguments.given.pids()?)?;
    if !arguments.json && !io::stdout().is_terminal() {
        bail!("top needs a terminal; for a script, use --json, or `stallscope record` and `stallscope report`");
    }
    signals::catch();
    let buffer = RefCell::default();
    let mut sampler = Sampler::attach(&targets, arguments.sampling.options(false), Pipe(&buffer))?;
    sampler.flush_every(REFRESH);
    let mut reader = Reader::new(Pipe(&buffer))?;
    if arguments.json {
        return json::stream(&mut sampler, &mut reader, arguments.window.max(REFRESH)).map(|()| ExitCode::SUCCESS);
    }
    let mut terminal = Terminal::take_over().context("cannot take over the terminal")?;
    let outcome = show(&mut terminal, &mut sampler, &mut reader, arguments.window);
    // A terminal that has closed is no failure, and nobody is left to tell.
    let outcome = if terminal.is_over() { Ok(Outcome::Quit) } else { outcome };
    drop(terminal);
    // When the target exits or the time is up, the last view is left behind as text.
    if outcome? == Outcome::Ended {
        let (profile, tree) =
            (&reader.profile, analysis::profile::CallTree::new(&reader.profile, None, false, runtimes::LEXICON));
        output::styled(|out| report::profile::summary::write(out, profile, &tree))?;
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(PartialEq)]
enum Outcome {
    Quit,
    Ended,
}

fn show(
    terminal: &mut Terminal,
    sampler: &mut Sampler<Pipe>,
    reader: &mut Reader<Pipe>,
    window: Duration,
) -> anyhow::Result<Outcome> {
    let (mut screen, mut is_stale) = (Screen::default(), true);
    while !terminal.is_over() {
        let goes_on = sampler.step(Duration::ZERO)?;
        if !goes_on {
            sampler.finish()?;
        }
        let mut has_news = false;
        while reader.read_chunk()? {
            has_news = true;
        }
        let profile = &mut reader.profile;
        if has_news {
            let start_us = profile.duration_us.saturating_sub(window.max(REFRESH).as_micros() as u64);
            profile.forget_before(start_us.max(profile.window.start));
            screen.update(profile);
        }
        if !goes_on {
            return Ok(Outcome::Ended);
        } else if has_news || std::mem::take(&mut is_stale) {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        if let Some(event) = terminal.event(KEY_PATIENCE)? {
            is_stale = true;
            let Event::Key(key) = event else { continue };
            match screen.press(key) {
                Answer::Quit => break,
                Answer::Reset => {
                    profile.forget_before(profile.duration_us + 1);
                    screen.update(profile);
                }
                Answer::Stay => {}
            }
        }
    }
    Ok(Outcome::Quit)
}
