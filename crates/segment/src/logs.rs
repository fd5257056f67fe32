//! The log lists of a segment, unpacked.

use std::ops::{Index, IndexMut};

use foldhash::HashSet;
use segmeta_model::{
    Binlog, DecodeError, FieldBinlog, FieldId, LogId, SegmentInfo, Statistics, keys,
};

use crate::SegmentKey;

/// What a log file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LogKind {
    /// Rows.
    Insert,
    /// Primary key statistics.
    Stats,
    /// Deletes.
    Delta,
    /// BM25 statistics.
    Bm25,
}

impl LogKind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Insert, Self::Stats, Self::Delta, Self::Bm25];

    pub(crate) fn prefix(self) -> &'static str {
        [keys::INSERT_LOG, keys::STATS_LOG, keys::DELTA_LOG, keys::BM25_LOG][self as usize]
    }

    /// The folder of such files, directly under the storage root.
    pub fn folder(self) -> &'static str {
        ["insert_log", "stats_log", "delta_log", "bm25_stats"][self as usize]
    }

    /// The path of one file, relative to the storage root.
    pub fn path(self, segment: SegmentKey, field: FieldId, log: LogId) -> String {
        match self {
            Self::Delta => format!("{}/{segment}/{log}", self.folder()),
            _ => format!("{}/{segment}/{field}/{log}", self.folder()),
        }
    }
}

/// Log lists of every kind. It can be indexed by [`LogKind`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Logs {
    /// The files with rows, for each field or column group.
    pub insert: Vec<FieldBinlog>,
    /// The primary key statistics.
    pub stats: Vec<FieldBinlog>,
    /// The files with deletes.
    pub delta: Vec<FieldBinlog>,
    /// The BM25 statistics.
    pub bm25: Vec<FieldBinlog>,
}

impl Logs {
    /// Only these delta logs.
    pub fn deltas(files: impl IntoIterator<Item = Binlog>) -> Self {
        Self { delta: vec![FieldBinlog::new(FieldId(0), files)], ..Self::default() }
    }

    /// Moves the lists out of `info`.
    pub fn take_from(info: &mut SegmentInfo) -> Self {
        let mut logs = Self::default();
        logs.swap_with(info);
        logs
    }

    /// Moves the lists into `info`, in place of its own.
    pub fn put_into(mut self, info: &mut SegmentInfo) {
        self.swap_with(info);
    }

    fn swap_with(&mut self, info: &mut SegmentInfo) {
        std::mem::swap(&mut self.insert, &mut info.binlogs);
        std::mem::swap(&mut self.stats, &mut info.statslogs);
        std::mem::swap(&mut self.delta, &mut info.deltalogs);
        std::mem::swap(&mut self.bm25, &mut info.bm25_statslogs);
    }

    /// The files of one kind, in all fields.
    pub fn files(&self, kind: LogKind) -> impl Iterator<Item = &Binlog> {
        self[kind].iter().flat_map(|list| &list.binlogs)
    }

    /// Every file, with its path relative to the storage root.
    pub fn paths(&self, segment: SegmentKey) -> impl Iterator<Item = (LogKind, String, &Binlog)> {
        self.lists().flat_map(move |(kind, list)| {
            list.binlogs
                .iter()
                .map(move |log| (kind, kind.path(segment, list.field_id, log.log_id), log))
        })
    }

    /// Whether there is no file.
    pub fn is_empty(&self) -> bool {
        self.lists().all(|(_, list)| list.binlogs.is_empty())
    }

    pub(crate) fn lists(&self) -> impl Iterator<Item = (LogKind, &FieldBinlog)> {
        LogKind::ALL.into_iter().flat_map(|kind| self[kind].iter().map(move |list| (kind, list)))
    }

    /// The same files in one list for each field, by field, without empty lists.
    pub(crate) fn tidied(mut self) -> Self {
        for kind in LogKind::ALL {
            self[kind].retain(|list| !list.binlogs.is_empty());
            self[kind].sort_by_key(|list| list.field_id);
            self[kind].dedup_by(|later, first| {
                let is_same = later.field_id == first.field_id;
                if is_same {
                    first.binlogs.append(&mut later.binlogs);
                }
                is_same
            });
        }
        self
    }

    /// The files that `known` does not list, each once.
    pub(crate) fn not_in(mut self, known: &Self) -> Self {
        // The field is no part of a delta log's name.
        let name = |kind, field, log: &Binlog| {
            (kind, (kind != LogKind::Delta).then_some(field), log.log_id)
        };
        let mut seen: HashSet<_> = known
            .lists()
            .flat_map(|(kind, list)| {
                list.binlogs.iter().map(move |log| name(kind, list.field_id, log))
            })
            .collect();
        for kind in LogKind::ALL {
            for list in &mut self[kind] {
                list.binlogs.retain(|log| seen.insert(name(kind, list.field_id, log)));
            }
        }
        self.tidied()
    }

    pub(crate) fn joined(mut self, mut other: Self) -> Self {
        LogKind::ALL.into_iter().for_each(|kind| self[kind].append(&mut other[kind]));
        self.tidied()
    }

    /// Refuses entries that Milvus would refuse or misread, and spells the others as they will load.
    pub(crate) fn checked(mut self) -> Result<Self, &'static str> {
        for kind in LogKind::ALL {
            for log in self[kind].iter_mut().flat_map(|list| &mut list.binlogs) {
                if log.log_id.0 <= 0 || !log.log_path.is_empty() {
                    return Err("a log needs a positive id and no path");
                }
                if log.entries_num < 0 || log.log_size < 0 || log.memory_size < 0 {
                    return Err("a log has a negative count or size");
                }
                fill_memory_size(log);
            }
        }
        Ok(self)
    }

    /// Brings the sums in `stats` up to date, other than those over insert logs.
    pub(crate) fn refresh(&self, stats: &mut Statistics) {
        let sum =
            |kind, of: fn(&Binlog) -> i64| self.files(kind).map(of).fold(0, i64::saturating_add);
        let size = |kind| sum(kind, |log| log.memory_size);
        let deltas = || self.files(LogKind::Delta);
        stats.stats_binlog_size = size(LogKind::Stats).saturating_add(size(LogKind::Bm25));
        stats.delta_binlog_size = size(LogKind::Delta);
        stats.delete_num_rows = sum(LogKind::Delta, |log| log.entries_num);
        stats.delta_binlog_count = sum(LogKind::Delta, |_| 1);
        stats.delta_timestamp_from =
            deltas().map(|log| log.timestamp_from).min().unwrap_or_default();
        stats.delta_timestamp_to = deltas().map(|log| log.timestamp_to).max().unwrap_or_default();
    }
}

/// Turns the entries of older Milvus versions into today's form.
pub(crate) fn modernize(list: &mut FieldBinlog) -> Result<(), DecodeError> {
    for log in &mut list.binlogs {
        if !log.log_path.is_empty() {
            let path = std::mem::take(&mut log.log_path);
            let id = path.rsplit('/').next().and_then(|name| name.parse().ok());
            log.log_id = id.ok_or_else(|| {
                DecodeError::new(format_args!("the log path {path:?} does not end in an id"))
            })?;
        }
        fill_memory_size(log);
    }
    Ok(())
}

fn fill_memory_size(log: &mut Binlog) {
    if log.memory_size == 0 {
        log.memory_size = log.log_size;
    }
}

impl Index<LogKind> for Logs {
    type Output = Vec<FieldBinlog>;

    fn index(&self, kind: LogKind) -> &Vec<FieldBinlog> {
        [&self.insert, &self.stats, &self.delta, &self.bm25][kind as usize]
    }
}

impl IndexMut<LogKind> for Logs {
    fn index_mut(&mut self, kind: LogKind) -> &mut Vec<FieldBinlog> {
        match kind {
            LogKind::Insert => &mut self.insert,
            LogKind::Stats => &mut self.stats,
            LogKind::Delta => &mut self.delta,
            LogKind::Bm25 => &mut self.bm25,
        }
    }
}
