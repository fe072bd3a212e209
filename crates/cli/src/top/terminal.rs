//! The terminal while `top` has it. It may close or stop taking output at any time.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event};
use ratatui::{DefaultTerminal, Frame};
use sys::signals;

const CHECK: Duration = Duration::from_millis(100);
/// How long an orderly end may take.
const PATIENCE: Duration = Duration::from_secs(2);

/// Dropping it gives the terminal back.
pub struct Terminal {
    /// Its own drop panics on a terminal that has closed.
    screen: ManuallyDrop<DefaultTerminal>,
    events: Receiver<io::Result<Event>>,
    reads_stdin: bool,
}

impl Terminal {
    pub fn take_over() -> io::Result<Self> {
        let (sender, events) = mpsc::sync_channel(0);
        let reads_stdin = io::stdin().is_terminal();
        let terminal = Self { screen: ManuallyDrop::new(ratatui::try_init()?), events, reads_stdin };
        // `read` waits inside half an escape sequence, and spins on a terminal that has closed. So it runs aside.
        thread::Builder::new().spawn(move || while sender.send(event::read()).is_ok() {})?;
        thread::Builder::new().spawn(move || end_if_stuck(reads_stdin))?;
        Ok(terminal)
    }

    /// A signal has asked us to end, or the terminal has closed, which need not send one.
    pub fn is_over(&self) -> bool {
        is_over(self.reads_stdin)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.screen.draw(draw).map(drop)
    }

    pub fn event(&self, patience: Duration) -> io::Result<Option<Event>> {
        match self.events.recv_timeout(patience) {
            Ok(event) => event.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("the keyboard cannot be read")),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
        let _ = self.screen.show_cursor();
    }
}

fn is_over(reads_stdin: bool) -> bool {
    signals::asked_to_finish() || !io::stdout().is_terminal() || (reads_stdin && !io::stdin().is_terminal())
}

/// A write to a terminal that nobody reads, as over a dead connection, never returns.
fn end_if_stuck(reads_stdin: bool) {
    while !is_over(reads_stdin) {
        thread::sleep(CHECK);
    }
    thread::sleep(PATIENCE);
    let _ = ratatui::crossterm::terminal::disable_raw_mode();
    std::process::exit(0);
}
