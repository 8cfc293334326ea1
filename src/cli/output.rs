//! Input and output for people and for pipes.

use crate::app::{AppError, Result};
use crate::domain::uptime::Uptime;
use crate::domain::{job::state::State, words::printable, words::safe_lines};
use serde::Serialize;
use std::io::{self, IsTerminal, Read, Write};
use std::{cell::Cell, path::Path, time::Duration};
use unicode_width::UnicodeWidthStr;

pub fn print(bytes: impl AsRef<[u8]>) -> Result {
    try_print(bytes).map(drop)
}

/// Returns whether anyone still reads. A reader that has gone, as in `cronce jobs list | head`, has all it wanted.
pub fn try_print(bytes: impl AsRef<[u8]>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written
            .map(|()| true)
            .map_err(|error| AppError::Failed(format!("cannot write the output: {error}"))),
    }
}

pub fn print_json(value: &impl Serialize) -> Result {
    print(serde_json::to_string(value).map_err(io::Error::from)? + "\n")
}

/// A labelled message on stderr.
pub fn note(label: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{label}: {}", safe_lines(message));
}

/// Tells on stderr why a command is waiting, each time that the reason changes.
#[derive(Default)]
pub struct WaitNotes {
    last: Option<String>,
}

impl WaitNotes {
    pub fn tell(&mut self, why: Option<String>) {
        if let Some(new) = why.as_ref().filter(|_| why != self.last) {
            note("waiting", new);
        }
        self.last = why;
    }
}

/// Reads a file, or stdin for `-`, up to `limit` bytes and one more.
pub fn read_input(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => io::stdin().take(limit + 1).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)),
    };
    read.map(|_| bytes).map_err(|error| AppError::Usage(format!("cannot read {}: {error}", path.display())))
}

#[derive(Clone, Copy)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
}

impl Style {
    pub fn of(state: State) -> Self {
        match state {
            State::Pending => Self::Yellow,
            State::Running => Self::Blue,
            State::Succeeded => Self::Green,
            State::Failed => Self::Red,
            State::Cancelled | State::Skipped => Self::Dim,
        }
    }

    pub fn paint(self, text: &str) -> String {
        let has_colour =
            io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        if has_colour { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_owned() }
    }
}

pub type Cells = Vec<(String, Style)>;

pub fn plain(text: impl ToString) -> (String, Style) {
    (text.to_string(), Style::Plain)
}

pub fn or_dash(text: Option<impl ToString>) -> (String, Style) {
    text.map_or(("-".to_owned(), Style::Dim), plain)
}

/// Aligned columns, under headings unless there are none.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Cells>) -> String {
    let headings: Cells = headings.iter().map(|heading| (heading.to_string(), Style::Bold)).collect();
    let escaped = |row: Cells| row.into_iter().map(|(text, style)| (printable(&text), style)).collect();
    let rows: Vec<Cells> =
        [headings].into_iter().filter(|it| !it.is_empty()).chain(rows).map(escaped).collect();
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|(text, _)| text.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Cells| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|((text, style), width)| style.paint(text) + &" ".repeat(width - text.width() + 2));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A line on stderr for work that takes more than a second.
pub struct Progress {
    verb: &'static str,
    total: usize,
    next: Cell<Uptime>,
    is_shown: Cell<bool>,
}

impl Progress {
    pub fn new(verb: &'static str, total: usize) -> Self {
        Self {
            verb,
            total,
            next: Cell::new(Uptime::now() + Duration::from_secs(1)),
            is_shown: Cell::new(false),
        }
    }

    pub fn show(&self, done: usize) {
        if self.next.get().has_passed() {
            let is_terminal = io::stderr().is_terminal();
            self.next.set(Uptime::now() + Duration::from_millis(if is_terminal { 100 } else { 5000 }));
            self.is_shown.set(is_terminal);
            let _ = write!(
                io::stderr(),
                "{} {done} of {}{}",
                self.verb,
                self.total,
                if is_terminal { '\r' } else { '\n' }
            );
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown.get() {
            let _ = write!(io::stderr(), "\x1b[2K");
        }
    }
}
