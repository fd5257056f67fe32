//! `segmeta watch`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_collection::{CollectionChange, CollectionMeta};
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_index::{IndexChange, IndexMeta};
use segmeta_model::{Clock, CollectionId, SystemClock};
use segmeta_partition_stats::{PartitionStatsChange, PartitionStatsMeta};
use segmeta_segment::SegmentMeta;
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{Change, Commit, FeedError};
use serde_json::{Value, json};

use crate::args::Options;
use crate::output::{Cell, Format, Output, note};
use crate::source::{Place, Source};

const COLUMNS: [&str; 7] = ["time", "change", "kind", "id", "collection_id", "state", "fields"];
/// Beyond this many unread commits, the feed merges them.
const QUEUED_COMMITS: usize = 1024;
/// After so long without a change, etcd is asked whether it is still there.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// Only this collection: NAME, DATABASE.NAME or ID
    #[arg(long, value_name = "NAME_OR_ID")]
    collection: Option<String>,
    /// How often to look at a RocksDB directory
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
}

impl Watch {
    pub(crate) async fn run(self, options: &Options, out: &mut Output) -> Result<()> {
        let source = Source::read_only(options).await?.tolerant();
        let collection = match &self.collection {
            Some(name) => Some(source.load_collection(name).await?.1),
            None => None,
        };
        let mut printer = Printer { collection, out };
        match source.place {
            Place::Etcd(_) => follow(&source, &mut printer).await,
            Place::Directory(_) => {
                poll(&source, Duration::from_millis(self.interval.into()), &mut printer).await
            }
            Place::File(_) => bail!("a file never changes; `watch` needs etcd or a directory"),
        }
    }
}

async fn follow(source: &Source, printer: &mut Printer<'_>) -> Result<()> {
    let meta = source.follow().await?;
    let (_, mut feed) = meta.store().subscribe(QUEUED_COMMITS);
    printer.begin()?;
    while !printer.out.is_closed() {
        let Ok(next) = tokio::time::timeout(SILENCE, feed.next()).await else {
            // A follower waits for etcd for ever, which would look like a store without changes.
            source.revision().await?;
            continue;
        };
        match next {
            Ok(commit) => printer.commit(&commit)?,
            Err(FeedError::Lagged { missed }) => note(format_args!("Merging {missed} commits.")),
            Err(_) => return Err(meta.store().stopped().await.into()),
        }
    }
    Ok(())
}

async fn poll(source: &Source, interval: Duration, printer: &mut Printer<'_>) -> Result<()> {
    let mut seen = source.revision().await?;
    let mut before = source.load().await?.store().snapshot();
    printer.begin()?;
    while !printer.out.is_closed() {
        tokio::time::sleep(interval).await;
        let revision = source.revision().await?;
        if std::mem::replace(&mut seen, revision) != revision {
            let after = source.load().await?.store().snapshot();
            printer
                .commit(&Commit { before: std::mem::replace(&mut before, after.clone()), after })?;
        }
    }
    Ok(())
}

struct Printer<'a> {
    collection: Option<CollectionId>,
    out: &'a mut Output,
}

/// A record's id, its collection, and its fields as JSON.
type Described = (String, Option<CollectionId>, Value);

fn described(
    id: impl ToString,
    collection: impl Into<Option<CollectionId>>,
    fields: Value,
) -> Described {
    (id.to_string(), collection.into(), fields)
}

impl Printer<'_> {
    fn begin(&mut self) -> Result<()> {
        if self.out.format == Format::Csv {
            self.out.csv_row(COLUMNS)?;
        }
        note("Watching. Press Ctrl-C to stop.");
        self.out.flush()
    }

    fn commit(&mut self, commit: &Commit) -> Result<()> {
        for change in commit.changes::<CollectionMeta>()? {
            match change {
                CollectionChange::Database(change) => {
                    self.print("database", change, |it| described(it.id, None, json!(it)))?;
                }
                CollectionChange::Collection(change) => self.print("collection", change, |it| {
                    let mut fields = crate::show::whole_collection(it);
                    fields["state"] = json!(it.state());
                    described(it.id(), it.id(), fields)
                })?,
                _ => {}
            }
        }
        for change in commit.changes::<SegmentMeta>()? {
            self.print("segment", change, |it| described(it.id(), it.collection(), json!(it)))?;
        }
        for change in commit.changes::<IndexMeta>()? {
            match change {
                IndexChange::Definition(change) => self.print("index", change, |it| {
                    described(it.index_info.index_id, it.index_info.collection_id, json!(it))
                })?,
                IndexChange::Build(change) => self.print("segment_index", change, |it| {
                    described(it.build_id, it.collection_id, json!(it))
                })?,
                _ => {}
            }
        }
        for change in commit.changes::<CompactionTaskMeta>()? {
            self.print("compaction", change, |it| {
                described(it.plan_id, it.collection_id, json!(it))
            })?;
        }
        for change in commit.changes::<AnalyzeMeta>()? {
            self.print("analyze_task", change, |it| {
                described(it.task_id, it.collection_id, json!(it))
            })?;
        }
        for change in commit.changes::<StatsTaskMeta>()? {
            self.print("stats_task", change, |it| {
                described(it.task_id, it.collection_id, json!(it))
            })?;
        }
        for change in commit.changes::<PartitionStatsMeta>()? {
            match change {
                PartitionStatsChange::Info(change) => {
                    self.print("partition_stats", change, |it| {
                        described(it.version, it.collection_id, json!(it))
                    })?
                }
                PartitionStatsChange::Current(group, change) => {
                    self.print("current_partition_stats", change, |version| {
                        described(version, group.collection, json!({ "version": version }))
                    })?;
                }
                _ => {}
            }
        }
        for change in commit.changes::<ChannelMeta>()? {
            self.print("channel", change, |it| {
                let fields = json!({
                    "checkpoint": it.checkpoint(),
                    "live": it.is_live(),
                    "dropped": it.is_dropped(),
                });
                described(it.name(), it.name().parts().map(|(_, collection)| collection), fields)
            })?;
        }
        self.out.flush()
    }

    fn print<T>(
        &mut self,
        kind: &str,
        change: Change<T>,
        describe: impl Fn(&T) -> Described,
    ) -> Result<()> {
        let (verb, before, record) = match change {
            Change::Added(record) => ("added", None, record),
            Change::Updated { before, after } => ("updated", Some(before), after),
            Change::Removed(record) => ("removed", None, record),
        };
        let (id, collection, fields) = describe(&record);
        if self.collection.is_some() && self.collection != collection {
            return Ok(());
        }
        let row = [
            Cell::timestamp(SystemClock.now().timestamp()),
            Cell::text(verb),
            Cell::text(kind),
            Cell::text(id),
            collection.map(Cell::id).into(),
            fields["state"].as_str().map(Cell::text).into(),
            before.map(|before| Cell::text(differing(&describe(&before).2, &fields))).into(),
        ];
        self.out.event(&COLUMNS, &row)
    }
}

/// The names of the fields in which two records differ.
fn differing(before: &Value, after: &Value) -> String {
    let objects = [before, after].into_iter().filter_map(Value::as_object);
    let names: BTreeSet<&str> =
        objects.flat_map(|fields| fields.keys()).map(String::as_str).collect();
    names.into_iter().filter(|name| before[*name] != after[*name]).collect::<Vec<_>>().join(" ")
}
