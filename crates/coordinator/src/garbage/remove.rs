//! The commit that removes records and notes their files.

use std::time::Duration;

use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_collection::CollectionMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_index::IndexMeta;
use segmeta_model::{CompactionTask, CompactionType, JobState, PartitionId};
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_segment::{Logs, SegmentKey, SegmentMeta};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{Order, Result, Tx};

use super::judge::{Judge, Superseded};
use super::trash::TRASH;
use super::{Garbage, GarbageMeta, Note, Trash};
use crate::compaction::{reserved_ids, roll_back, stats_group};
use crate::{Meta, MetaSnapshot, paths};

/// Keeps a note under 8 KiB or so, however many logs its segment had.
pub(super) const FILES_PER_NOTE: usize = 64;

impl Meta {
    /// Removes those of `garbage` that are still due, in commits of a bounded size, and notes their
    /// files for [`empty_trash`](Self::empty_trash). Returns how many it removed.
    pub async fn remove_garbage(&self, garbage: &[Garbage]) -> Result<usize> {
        let (mut removed, mut superseded) = (0, Superseded::default());
        for batch in garbage.chunks(self.config.garbage.batch.max(1)) {
            removed += self.remove_batch(batch, &mut superseded).await?.0;
        }
        Ok(removed)
    }

    /// Returns how many records went, and the names of the new notes.
    pub(super) async fn remove_batch(
        &self,
        batch: &[Garbage],
        superseded: &mut Superseded,
    ) -> Result<(usize, Vec<String>)> {
        self.store()
            .commit(|tx| {
                let meta = MetaSnapshot::within(tx)?;
                let segments = batch.iter().filter_map(|garbage| match garbage {
                    Garbage::Segment(id) => Some(*id),
                    _ => None,
                });
                let due = Judge::new(&meta, &self.config.garbage, superseded)
                    .plan(segments, batch.iter().cloned())
                    .due;
                let mut removal = Removal {
                    tx,
                    meta: &meta,
                    grace: self.config.garbage.grace,
                    notes: Vec::new(),
                };
                due.iter().try_for_each(|garbage| removal.remove(garbage))?;
                Ok((due.len(), removal.notes))
            })
            .await
    }
}

struct Removal<'a, 'tx> {
    tx: &'a mut Tx<'tx>,
    meta: &'a MetaSnapshot,
    grace: Duration,
    notes: Vec<String>,
}

impl Removal<'_, '_> {
    fn remove(&mut self, garbage: &Garbage) -> Result<()> {
        let meta = self.meta;
        match garbage {
            Garbage::Segment(id) => {
                let segment = meta.segments.require(*id)?;
                self.note_logs(segment.key(), &segment.logs())?;
                for (number, folder) in paths::field_index_folders(segment).into_iter().enumerate()
                {
                    self.note(
                        format!("field-index-{id}-{number}"),
                        Trash::Folder(folder),
                        Duration::ZERO,
                    )?;
                }
                self.tx.edit::<SegmentMeta>()?.remove(*id)
            }
            Garbage::OrphanLogs(key) => {
                // The record may have been lost by accident. Then only the files have its rows.
                if !meta.collections.is_live(key.collection) {
                    self.note_logs(*key, &meta.segments.orphan_logs_by_key(*key))?;
                }
                self.tx.edit::<SegmentMeta>()?.remove_orphan_logs(*key)
            }
            Garbage::Build(id) => {
                let build = meta.indexes.require_build(*id)?;
                let delay = self.delay(JobState(build.state.0), build.index_version.0);
                self.note(format!("build-{id}"), Trash::Folder(paths::build_folder(build)), delay)?;
                self.tx.edit::<IndexMeta>()?.remove_build(*id)
            }
            Garbage::Index(id) => self.tx.edit::<IndexMeta>()?.remove_definition(*id),
            Garbage::Rollback(plan) => roll_back(self.tx, meta.compactions.require(*plan)?),
            Garbage::Compaction(plan) => {
                let task = meta.compactions.require(*plan)?;
                self.notes.extend(note_leftovers(self.tx, task, Duration::ZERO)?);
                self.note_unpublished_stats(task)?;
                self.tx.edit::<CompactionTaskMeta>()?.remove(*plan)
            }
            Garbage::AnalyzeTask(id) => {
                let task = meta.analyze_tasks.require(*id)?;
                self.note(
                    format!("analyze-{id}"),
                    Trash::Folder(paths::analyze_folder(*id)),
                    self.delay(task.state, task.version.0),
                )?;
                self.tx.edit::<AnalyzeMeta>()?.remove(*id)
            }
            Garbage::StatsTask(id) => self.tx.edit::<StatsTaskMeta>()?.remove(*id),
            Garbage::PartitionStats(group, version) => {
                let file = paths::partition_stats_file(group, *version);
                self.note(
                    format!("stats-{}-{version}", group.partition),
                    Trash::Files(vec![file]),
                    Duration::ZERO,
                )?;
                self.tx.edit::<PartitionStatsMeta>()?.remove(group, *version)
            }
            Garbage::StatsPointer(group) => {
                self.tx.edit::<PartitionStatsMeta>()?.clear_dangling(group)
            }
            Garbage::Channel(channel) => self.tx.edit::<ChannelMeta>()?.remove(channel),
            Garbage::Partition(collection, partition) => {
                self.tx.edit::<CollectionMeta>()?.remove_partition(*collection, *partition)
            }
            Garbage::Collection(id) => {
                for channel in meta.collections.require(*id)?.channels() {
                    self.tx.edit::<ChannelMeta>()?.remove(channel)?;
                }
                for definition in meta.indexes.live_definitions(*id) {
                    self.tx
                        .edit::<IndexMeta>()?
                        .remove_definition(definition.index_info.index_id)?;
                }
                self.tx.edit::<CollectionMeta>()?.remove(*id)
            }
        }
    }

    /// A job that was handed out and has not ended may have a worker that is still writing.
    fn delay(&self, state: JobState, attempts: i64) -> Duration {
        if state.has_ended() || (state == JobState::Init && attempts == 0) {
            Duration::ZERO
        } else {
            self.grace
        }
    }

    fn note_logs(&mut self, key: SegmentKey, logs: &Logs) -> Result<()> {
        let files: Vec<String> = logs.paths(key).map(|(_, path, _)| path).collect();
        files.chunks(FILES_PER_NOTE).enumerate().try_for_each(|(number, files)| {
            self.note(
                format!("segment-{}-{}-{number}", key.partition, key.segment),
                Trash::Files(files.to_vec()),
                Duration::ZERO,
            )
        })
    }

    /// A clustering's worker writes the stats file before the result is known to stand.
    fn note_unpublished_stats(&mut self, task: &CompactionTask) -> Result<()> {
        let group = stats_group(task);
        if task.r#type != CompactionType::Clustering
            || self.meta.partition_stats.get(&group, task.plan_id).is_some()
        {
            return Ok(());
        }
        let file = paths::partition_stats_file(&group, task.plan_id);
        self.note(
            format!("stats-{}-{}", group.partition, task.plan_id),
            Trash::Files(vec![file]),
            Duration::ZERO,
        )
    }

    fn note(&mut self, name: String, trash: Trash, delay: Duration) -> Result<()> {
        put_note(self.tx, &name, trash, delay)?;
        self.notes.push(name);
        Ok(())
    }
}

/// Notes whatever the present attempt of `task` has written and no record lists. Returns the
/// note's name, unless the task reserved no ids.
pub(crate) fn note_leftovers(
    tx: &mut Tx<'_>,
    task: &CompactionTask,
    delay: Duration,
) -> Result<Option<String>> {
    let ids = reserved_ids(task);
    if ids.is_empty() {
        return Ok(None);
    }
    let name = format!("attempt-{}", ids.start);
    let owner = match task.partition_id {
        PartitionId::ALL => task.collection_id.to_string(),
        partition => format!("{}/{partition}", task.collection_id),
    };
    put_note(
        tx,
        &name,
        Trash::Leftovers { owner, ids, are_deltas: task.r#type == CompactionType::LevelZero },
        delay,
    )?;
    Ok(Some(name))
}

pub(super) fn put_note(tx: &mut Tx<'_>, name: &str, trash: Trash, delay: Duration) -> Result<()> {
    let not_before = if delay.is_zero() {
        0
    } else {
        tx.now().seconds().0.saturating_add_unsigned(delay.as_secs())
    };
    let note =
        serde_json::to_vec(&Note { trash, not_before }).map_err(segmeta_store::Error::custom)?;
    tx.edit::<GarbageMeta>()?.write(Order::Dependency, format!("{TRASH}{name}"), Some(note))
}
