//! One value, as people, spreadsheets and programs each want it.

use std::borrow::Cow;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use indicatif::{HumanBytes, HumanCount};
use segmeta_model::{Timestamp, UnixSeconds};
use serde::{Serialize, Serializer};

/// A table shows this many of a list's ids, or else their number.
const SHORT_LIST: usize = 2;

pub(crate) enum Cell {
    Empty,
    /// A string in JSON, where a number would lose digits.
    Id(String),
    Ids(Vec<String>),
    Text(String),
    Flag(bool),
    Count(i128),
    Bytes(i128),
    /// Unix milliseconds.
    Time(i64),
    Span(Duration),
}

impl Cell {
    pub(crate) fn id(id: impl ToString) -> Self {
        Self::Id(id.to_string())
    }

    pub(crate) fn ids<T: Ord + ToString>(ids: impl IntoIterator<Item = T>) -> Self {
        let mut ids: Vec<T> = ids.into_iter().collect();
        ids.sort_unstable();
        Self::Ids(ids.iter().map(T::to_string).collect())
    }

    pub(crate) fn text(text: impl ToString) -> Self {
        Some(text.to_string()).filter(|text| !text.is_empty()).map(Self::Text).into()
    }

    pub(crate) fn count(count: impl TryInto<i128>) -> Self {
        count.try_into().ok().map(Self::Count).into()
    }

    pub(crate) fn bytes(bytes: impl TryInto<i128>) -> Self {
        bytes.try_into().ok().map(Self::Bytes).into()
    }

    pub(crate) fn timestamp(time: Timestamp) -> Self {
        Self::time(i64::try_from(time.millis()).ok().filter(|_| time != Timestamp::MAX))
    }

    pub(crate) fn seconds(time: UnixSeconds) -> Self {
        Self::time(time.0.checked_mul(1000))
    }

    /// Milvus stores zero for a time that has not come.
    fn time(millis: Option<i64>) -> Self {
        millis.filter(|millis| *millis > 0).map(Self::Time).into()
    }

    pub(super) fn is_amount(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Bytes(_) | Self::Span(_))
    }

    pub(crate) fn for_people(&self) -> String {
        match self {
            Self::Empty => "-".into(),
            Self::Ids(ids) if ids.is_empty() => "-".into(),
            Self::Ids(ids) if ids.len() > SHORT_LIST => {
                format!("{} and {} more", ids[0], ids.len() - 1)
            }
            Self::Text(text) => printable(text).into_owned(),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
            Self::Count(count) => grouped(*count),
            Self::Bytes(bytes) => size(*bytes),
            Self::Time(millis) => time(*millis, SecondsFormat::Secs),
            Self::Span(span) => duration(*span),
            Self::Id(_) | Self::Ids(_) => self.for_spreadsheets(),
        }
    }

    pub(super) fn for_spreadsheets(&self) -> String {
        match self {
            Self::Empty => String::new(),
            Self::Id(id) => id.clone(),
            Self::Ids(ids) => ids.join(" "),
            Self::Text(text) => {
                let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
                format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
            }
            Self::Flag(flag) => flag.to_string(),
            Self::Count(number) | Self::Bytes(number) => number.to_string(),
            Self::Time(millis) => time(*millis, SecondsFormat::Millis),
            Self::Span(span) => span.as_secs().to_string(),
        }
    }
}

impl From<Option<Cell>> for Cell {
    fn from(cell: Option<Cell>) -> Self {
        cell.unwrap_or(Self::Empty)
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Empty => json.serialize_none(),
            Self::Id(text) | Self::Text(text) => json.serialize_str(text),
            Self::Ids(ids) => ids.serialize(json),
            Self::Flag(flag) => json.serialize_bool(*flag),
            Self::Count(number) | Self::Bytes(number) => json.serialize_i128(*number),
            Self::Time(millis) => json.serialize_str(&time(*millis, SecondsFormat::Millis)),
            Self::Span(span) => json.serialize_u64(span.as_secs()),
        }
    }
}

/// Spells out the characters that would steer a terminal, break a line or reorder it.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let spell = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect::<String>().into()
}

fn grouped(count: i128) -> String {
    let sign = if count < 0 { "-" } else { "" };
    u64::try_from(count.unsigned_abs())
        .map_or_else(|_| count.to_string(), |digits| format!("{sign}{}", HumanCount(digits)))
}

fn size(bytes: i128) -> String {
    u64::try_from(bytes).map_or(format!("{bytes} B"), |bytes| HumanBytes(bytes).to_string())
}

fn time(millis: i64, precision: SecondsFormat) -> String {
    DateTime::from_timestamp_millis(millis)
        .map_or_else(|| millis.to_string(), |time| time.to_rfc3339_opts(precision, true))
}

fn duration(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_people_write_them() {
        for (cell, text) in [
            (Cell::count(999), "999"),
            (Cell::count(-123_456), "-123,456"),
            (Cell::count(1_234_567), "1,234,567"),
            (Cell::bytes(3 << 19), "1.50 MiB"),
            (Cell::Span(Duration::from_secs(3725)), "1h 2m"),
            (Cell::seconds(UnixSeconds(86_400)), "1970-01-02T00:00:00Z"),
            (Cell::seconds(UnixSeconds(i64::MAX)), "-"),
        ] {
            assert_eq!(cell.for_people(), text);
        }
    }
}
