//! What `top` draws, and what the keys do.

use analysis::profile::CallTree;
use model::profile::{Kind, Profile};
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Size};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, Tabs, Wrap};
use report::profile::words;
use report::terminal::Text;

use super::tables::{self, View};

const VIEWS: [(View, &str); 3] = [(View::Functions, "Functions"), (View::Calls, "Calls"), (View::Threads, "Threads")];
const BAR: usize = 10;
const PAGE: usize = 20;
/// The tabs, the table's header, one row and the keys.
const SMALLEST: Size = Size::new(10, 4);

#[derive(Default)]
pub struct Screen {
    tree: Option<CallTree>,
    title: String,
    facts: String,
    notice: Option<String>,
    /// A title, and then rows and notes.
    bottlenecks: Vec<String>,
    view: usize,
    by_total: bool,
    is_frozen: bool,
    filter: String,
    is_typing: bool,
    first_row: usize,
}

pub enum Answer {
    Stay,
    Reset,
    Quit,
}

impl Screen {
    pub fn update(&mut self, profile: &Profile) {
        if !self.is_frozen {
            let completeness = words::completeness(profile.total(), profile.truncated(), profile.quality.lost);
            self.title = words::title(profile);
            self.facts = format!("{}; {completeness}", words::extent(profile));
            self.notice = profile.quality.notices.last().cloned();
            let tree = self.tree.insert(CallTree::new(profile, None, false, runtimes::LEXICON));
            self.bottlenecks = report::slow::of(profile, tree).iter().flat_map(report::slow::lines).collect();
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Answer {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Answer::Quit,
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc if self.is_typing || !self.filter.is_empty() => {
                (self.filter, self.is_typing) = Default::default()
            }
            KeyCode::Char('q') | KeyCode::Esc => return Answer::Quit,
            KeyCode::Char('r') => return Answer::Reset,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s') => self.by_total ^= true,
            KeyCode::Char(' ') => self.is_frozen ^= true,
            KeyCode::Tab | KeyCode::Right => (self.view, self.first_row) = ((self.view + 1) % VIEWS.len(), 0),
            KeyCode::BackTab | KeyCode::Left => {
                (self.view, self.first_row) = ((self.view + VIEWS.len() - 1) % VIEWS.len(), 0)
            }
            KeyCode::Down | KeyCode::Char('j') => self.first_row += 1,
            KeyCode::Up | KeyCode::Char('k') => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::PageDown => self.first_row += PAGE,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(PAGE),
            KeyCode::Home => self.first_row = 0,
            _ => {}
        }
        Answer::Stay
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let safe = |text: &str| Text(text).to_string();
        let mut heading = vec![Line::from(safe(&self.title)).bold(), Line::from(safe(&self.facts))];
        heading.extend(self.notice.as_deref().map(|notice| Line::from(safe(notice)).yellow()));
        let area = frame.area();
        let bottlenecks = self.bottlenecks.iter().map(|line| Line::from(safe(line))).enumerate();
        // They take at most a third of the screen.
        let mut room = usize::from(area.height / 3);
        for (place, line) in bottlenecks {
            let Some(left) = room.checked_sub(line.width().div_ceil(area.width.max(1).into())) else { break };
            room = left;
            heading.push(if place == 0 { line.bold() } else { line });
        }
        if area.width < SMALLEST.width || area.height < SMALLEST.height {
            return frame.render_widget(Paragraph::new("The terminal is too small. q quits."), area);
        }
        let height = heading.iter().map(|line| line.width().div_ceil(area.width.into())).sum::<usize>() + 1;
        // The heading gives way to the table.
        let height = height.min((area.height - SMALLEST.height).into()) as u16;
        let [head, tabs, body, foot] =
            Layout::vertical([Constraint::Length(height), 1.into(), Constraint::Fill(1), 1.into()]).areas(area);
        frame.render_widget(Paragraph::new(heading).wrap(Wrap { trim: false }), head);
        frame.render_widget(Tabs::new(VIEWS.map(|view| view.1)).select(self.view), tabs);
        let keys = match (self.is_typing || !self.filter.is_empty(), self.is_frozen) {
            (true, _) => {
                format!("Filter: {}{}   Esc clears", safe(&self.filter), if self.is_typing { "_" } else { "" })
            }
            (false, true) => "Frozen; sampling goes on. Space resumes".into(),
            (false, false) => "q quit  Tab view  s sort  / filter  Space freeze  r reset  ↑↓ scroll".into(),
        };
        frame.render_widget(Line::from(keys).dim(), foot);

        let Some(tree) = self.tree.as_ref().filter(|tree| tree.total.now > 0) else {
            return frame
                .render_widget("No samples yet. A process that is blocked has some only with --mode wall.", body);
        };
        let view = VIEWS[self.view].0;
        let mut lines = tables::lines(tree, view, self.by_total);
        let filter = self.filter.to_lowercase();
        lines.retain(|line| tree.label(line.label).text.to_lowercase().contains(&filter));
        let room = usize::from(body.height.saturating_sub(1));
        self.first_row = self.first_row.min(lines.len().saturating_sub(room));
        let by_total = self.by_total || view != View::Functions;
        let rows = lines.iter().skip(self.first_row).take(room).map(|line| {
            let label = tree.label(line.label);
            let [own, total] = [line.own, line.total].map(|weight| weight as f64 / tree.total.now as f64);
            let style = match label.kind {
                None => Style::new().bold(),
                Some(Kind::Python) => Style::new().cyan(),
                Some(Kind::Kernel) => Style::new().magenta(),
                Some(Kind::Wait | Kind::Marker) => Style::new().yellow(),
                Some(_) => Style::new(),
            };
            let module = label.origin.as_deref().filter(|_| label.kind == Some(Kind::Native)).unwrap_or("");
            let name = [
                Span::styled("  ".repeat(line.indent) + &safe(&label.text), style),
                format!("  {}", safe(module)).dim(),
            ];
            let [own_text, total_text] = [own, total].map(|share| Line::from(format!("{:5.1}%", 100.0 * share)));
            Row::new([
                own_text,
                total_text,
                Line::from(bar(if by_total { total } else { own })).style(style),
                Line::from_iter(name),
            ])
        });
        let sorted = |text: &'static str, is_key: bool| if is_key { text.bold().underlined() } else { text.bold() };
        let header = Row::new([sorted("  self", !by_total), sorted(" total", by_total), "".into(), "name".bold()]);
        let widths = [6.into(), 6.into(), Constraint::Length(BAR as u16), Constraint::Fill(1)];
        frame.render_widget(Table::new(rows, widths).header(header), body);
    }
}

fn bar(share: f64) -> String {
    let eighths = (share * (8 * BAR) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    #[test]
    fn every_size_shows_a_row_or_says_why_not() {
        let mut with_samples = Screen::default();
        with_samples.update(&Profile::from_folded(&b"main;work 3\n"[..]).unwrap());
        for (mut screen, row) in [(Screen::default(), "No samples"), (with_samples, "work")] {
            for (width, height) in (0..9).flat_map(|height| [0, 1, 9, 10, 11, 40].map(|width| (width, height))) {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                terminal.draw(|frame| screen.draw(frame)).unwrap();
                if width == 40 && height > 0 {
                    let shown = terminal.backend().to_string();
                    assert!(shown.contains(if height < 4 { "too small" } else { row }), "{shown}");
                }
            }
        }
    }
}
