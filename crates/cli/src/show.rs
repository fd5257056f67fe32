//! `segmeta show`.

mod channels;
mod data;
mod filter;
mod tasks;

use anyhow::Result;
use segmeta_coordinator::MetaSnapshot;
use serde::Serialize;

use crate::args::Options;
use crate::output::{Cell, Output, note};
use crate::source::{Source, same_letters};
pub(crate) use data::whole_collection;
use filter::{Filter, Selection};

#[derive(clap::Args)]
pub(crate) struct Show {
    /// What to list
    #[arg(ignore_case = true)]
    records: Records,
    #[command(flatten)]
    filter: Filter,
    /// Print whole records
    #[arg(long)]
    detail: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Records {
    Collections,
    Segments,
    Indexes,
    SegmentIndexes,
    Checkpoints,
    Compactions,
    AnalyzeTasks,
    PartitionStats,
    StatsTasks,
    RecoveryView,
}

/// What each kind of record is listed with.
struct Listing<'a> {
    meta: &'a MetaSnapshot,
    wanted: &'a Selection<'a>,
    detail: bool,
}

type Lister = fn(&Listing<'_>, &mut Output) -> Result<()>;

impl Show {
    pub(crate) async fn run(self, options: &Options, out: &mut Output) -> Result<()> {
        const TASK: &[&str] = &["partition", "channel", "state", "id"];
        let (list, filters): (Lister, &[&str]) = match self.records {
            Records::Collections => (data::collections, TASK),
            Records::Segments => {
                (data::segments, &["partition", "channel", "state", "level", "id"])
            }
            Records::Indexes => (data::indexes, &["state", "id"]),
            Records::SegmentIndexes => (data::segment_indexes, TASK),
            Records::Checkpoints => (channels::checkpoints, &["channel"]),
            Records::Compactions => (tasks::compactions, TASK),
            Records::AnalyzeTasks => (tasks::analyze_tasks, TASK),
            Records::PartitionStats => (tasks::partition_stats, &["partition", "channel", "id"]),
            Records::StatsTasks => (tasks::stats_tasks, TASK),
            Records::RecoveryView => (channels::recovery_views, &["partition", "channel"]),
        };
        self.filter.allow_only(filters)?;
        let source = Source::for_viewing(options).await?;
        let (meta, collection) = match &self.filter.collection {
            Some(name) => source.load_collection(name).await.map(|(meta, id)| (meta, Some(id)))?,
            None => (source.load().await?.snapshot(), None),
        };
        let wanted = self.filter.select(&meta, collection)?;
        if let Some(name) = &self.filter.channel
            && !has_channel(&meta, name)
        {
            note(format_args!(
                "{name:?} has no checkpoint or flag here; `segmeta show checkpoints` lists channels."
            ));
        }
        list(&Listing { meta: &meta, wanted: &wanted, detail: self.detail }, out)
    }
}

/// Records can outlive their channel, so an unknown one is no error.
fn has_channel(meta: &MetaSnapshot, wanted: &str) -> bool {
    meta.channels.names().any(|name| same_letters(name, wanted))
}

impl Listing<'_> {
    /// Sorts references to the records, and makes each row only as it is printed.
    fn print<T: Copy, K: Ord, R: Serialize, const N: usize>(
        &self,
        out: &mut Output,
        records: impl Iterator<Item = T>,
        columns: [&str; N],
        key: impl Fn(T) -> K,
        whole: impl Fn(T) -> R,
        row: impl Fn(T) -> [Cell; N],
    ) -> Result<()> {
        let mut records: Vec<T> = records.collect();
        records.sort_by_cached_key(|record| key(*record));
        if self.detail {
            out.list_in_detail(
                columns,
                records.into_iter().map(|record| (row(record), whole(record))),
            )
        } else {
            out.list(columns, records.into_iter().map(row))
        }
    }
}
