//! Tables, JSON and CSV on standard output; notes and progress on standard error.

mod cell;

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Serialize, Serializer};
use unicode_width::UnicodeWidthStr;

pub(crate) use cell::Cell;
use cell::printable;

/// A table takes its widths from this many rows, so that the rest can stream.
const MEASURED_ROWS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    Csv,
}

/// Standard output, which discards everything once its reader has gone. A command thus finishes
/// what it is changing, and keeps its exit status.
pub(crate) struct Pipe {
    stdout: Stdout,
    is_closed: bool,
}

impl Pipe {
    fn forgive<T>(&mut self, result: io::Result<T>, instead: T) -> io::Result<T> {
        let closed = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        self.is_closed |= closed;
        if closed { Ok(instead) } else { result }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.stdout.write(bytes);
        self.forgive(result, bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.stdout.flush();
        self.forgive(result, ())
    }
}

pub(crate) struct Output {
    pub(crate) format: Format,
    out: BufWriter<Pipe>,
}

/// Cells under their columns' names, in order.
pub(crate) struct Object<'a, T = Cell>(pub(crate) &'a [&'a str], pub(crate) &'a [T]);

impl<T: Serialize> Serialize for Object<'_, T> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_map(self.0.iter().zip(self.1))
    }
}

#[derive(Serialize)]
struct Detailed<'a, R> {
    #[serde(flatten)]
    summary: Object<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<R>,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        let pipe = Pipe { stdout: io::stdout(), is_closed: false };
        Self { format, out: BufWriter::with_capacity(64 << 10, pipe) }
    }

    pub(crate) fn raw(&mut self) -> &mut impl Write {
        &mut self.out
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.out.get_ref().is_closed
    }

    pub(crate) fn line(&mut self, text: impl Display) -> Result<()> {
        Ok(writeln!(self.out, "{}", printable(&text.to_string()).trim_end())?)
    }

    /// Streams `rows` in the chosen format.
    pub(crate) fn list<const N: usize>(
        &mut self,
        columns: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Result<()> {
        if self.format == Format::Table {
            self.table(columns, rows.into_iter())?;
            return self.flush();
        }
        self.records(columns, rows.into_iter().map(|row| (row, None::<()>)), false)
    }

    /// As [`list`](Self::list), with each row's whole record.
    pub(crate) fn list_in_detail<const N: usize>(
        &mut self,
        columns: [&str; N],
        rows: impl Iterator<Item = ([Cell; N], impl Serialize)>,
    ) -> Result<()> {
        self.records(columns, rows.map(|(row, record)| (row, Some(record))), true)
    }

    pub(crate) fn csv_row(&mut self, fields: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        // Its own writer would flush ours for every row.
        let mut row = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
        row.write_record(fields)?;
        row.flush()?;
        Ok(self.out.write_all(row.get_ref())?)
    }

    /// One row of a list that never ends. JSON then has an object on each line.
    pub(crate) fn event(&mut self, columns: &[&str], row: &[Cell]) -> Result<()> {
        match self.format {
            Format::Table => {
                self.line(row.iter().map(Cell::for_people).collect::<Vec<_>>().join("  "))
            }
            Format::Csv => self.csv_row(row.iter().map(Cell::for_spreadsheets)),
            Format::Json => {
                serde_json::to_writer(&mut self.out, &Object(columns, row))?;
                self.line("")
            }
        }
    }

    fn records<const N: usize>(
        &mut self,
        columns: [&str; N],
        rows: impl Iterator<Item = ([Cell; N], Option<impl Serialize>)>,
        has_records: bool,
    ) -> Result<()> {
        match self.format {
            Format::Json => write!(self.out, "[")?,
            Format::Csv => {
                self.csv_row(columns.into_iter().chain(has_records.then_some("record")))?
            }
            Format::Table => {}
        }
        for (position, (row, record)) in rows.enumerate() {
            match self.format {
                _ if self.is_closed() => break,
                Format::Json => {
                    writeln!(self.out, "{}", if position == 0 { "" } else { "," })?;
                    let object = Detailed { summary: Object(&columns, &row), record };
                    serde_json::to_writer(&mut self.out, &object)?;
                }
                Format::Csv => {
                    let record = record.as_ref().map(serde_json::to_string).transpose()?;
                    let cells = row.into_iter().chain(record.map(Cell::Text));
                    self.csv_row(cells.map(|cell| cell.for_spreadsheets()))?;
                }
                Format::Table => {
                    for (column, cell) in columns.iter().zip(&row) {
                        self.line(format_args!("{column}: {}", cell.for_people()))?;
                    }
                    let record = format!("record: {}", serde_json::to_string_pretty(&record)?);
                    record.lines().chain([""]).try_for_each(|line| self.line(line))?;
                }
            }
        }
        if self.format == Format::Json {
            writeln!(self.out, "\n]")?;
        }
        self.flush()
    }

    fn table<const N: usize>(
        &mut self,
        columns: [&str; N],
        rows: impl Iterator<Item = [Cell; N]>,
    ) -> Result<()> {
        let mut rows = rows.fuse();
        let first: Vec<_> = rows.by_ref().take(MEASURED_ROWS).collect();
        let is_amount: [bool; N] =
            std::array::from_fn(|n| first.iter().any(|row| row[n].is_amount()));
        // Tables spell out their units.
        let header = columns.map(|name| {
            let name = name.trim_end_matches("_bytes").trim_end_matches("_seconds");
            name.replace('_', " ").to_uppercase()
        });
        let texts = |row: [Cell; N]| row.map(|cell| cell.for_people());
        let first: Vec<_> = std::iter::once(header).chain(first.into_iter().map(texts)).collect();
        let widths: [usize; N] =
            std::array::from_fn(|n| first.iter().map(|row| row[n].width()).max().unwrap_or(0));
        let mut line = String::new();
        for row in first.into_iter().chain(rows.map(texts)) {
            if self.is_closed() {
                break;
            }
            line.clear();
            for (n, text) in row.iter().enumerate() {
                let padding = " ".repeat(widths[n].saturating_sub(text.width()));
                let (left, right) = if is_amount[n] { (&padding, text) } else { (text, &padding) };
                line.extend([left, right, "  "]);
            }
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Says something on standard error, if anybody is listening.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Shows that work is going on until it is dropped, and only on a terminal.
pub(crate) fn spinner(work: &'static str) -> ProgressBar {
    let bar = ProgressBar::no_length()
        .with_style(style("{spinner} {prefix} {msg} {elapsed}"))
        .with_prefix(work)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}

/// Turns a [`spinner`] into a bar.
pub(crate) fn set_length(bar: &ProgressBar, steps: u64) {
    bar.set_length(steps);
    bar.set_style(style("{prefix} {wide_bar} {percent}% {msg} {eta}"));
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template")
}
