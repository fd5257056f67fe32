//! The rules for what may go. Planning and the commit's second look both use them.

use std::cell::OnceCell;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use segmeta_model::{
    BuildId, Channel, CollectionId, CompactionTask, PartitionId, PlanId, SegmentId, SegmentState,
    TaskId, Timestamp, UnixNanos,
};
use segmeta_partition_stats::StatsGroup;
use segmeta_segment::Segment;

use super::plan::{is_collection_dropped, is_partition_dropped};
use super::reservations::Reservations;
use super::{Garbage, GarbagePlan, Keep};
use crate::compaction::owes_rollback;
use crate::lineage::{is_abandoned, is_draft};
use crate::{GarbagePolicy, MetaSnapshot};

/// Milvus keeps this many versions of partition stats.
const STATS_VERSIONS: usize = 2;

/// `None` if it is no garbage at all.
type Verdict = Option<Result<(), Keep>>;

pub(super) struct Judge<'a> {
    meta: &'a MetaSnapshot,
    policy: &'a GarbagePolicy,
    /// The segments that go in this plan.
    doomed: HashSet<SegmentId>,
    indexed: HashMap<SegmentId, bool>,
    superseded: &'a mut Superseded,
    reservations: Reservations<'a>,
    /// The analyze tasks that a compaction or partition stats refer to.
    needed_analyses: OnceCell<HashSet<TaskId>>,
    /// What has stats or orphan logs. [`PartitionId::ALL`] stands for the whole collection.
    occupied: OnceCell<HashSet<(CollectionId, PartitionId)>>,
}

/// The dropped segments that count as indexed through their children. The batches of one call share
/// it, or each would walk a deep lineage to its end. If an index is created meanwhile, outputs are
/// served without it, just as if it had come after the call.
pub(super) type Superseded = HashSet<SegmentId>;

fn keep_if(condition: bool, reason: Keep) -> Result<(), Keep> {
    if condition { Err(reason) } else { Ok(()) }
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        meta: &'a MetaSnapshot,
        policy: &'a GarbagePolicy,
        superseded: &'a mut Superseded,
    ) -> Self {
        Self {
            meta,
            policy,
            doomed: HashSet::default(),
            indexed: HashMap::default(),
            superseded,
            reservations: Reservations::new(meta),
            needed_analyses: OnceCell::new(),
            occupied: OnceCell::new(),
        }
    }

    /// Sorts candidates into due and kept, and leaves out those that are no garbage.
    pub(super) fn plan(
        mut self,
        segments: impl Iterator<Item = SegmentId>,
        others: impl Iterator<Item = Garbage>,
    ) -> GarbagePlan {
        let mut plan = GarbagePlan::default();
        self.plan_segments(segments, &mut plan);
        for garbage in others {
            match self
                .verdict(&garbage)
                .map(|verdict| keep_if(!self.meta.is_complete(), Keep::Incomplete).and(verdict))
            {
                Some(Ok(())) => plan.due.push(garbage),
                Some(Err(reason)) => plan.kept.push((garbage, reason)),
                None => {}
            }
        }
        plan
    }

    /// Parents come first. Without a record in the middle of a lineage, the recovery view could
    /// serve a segment beside its own ancestor.
    fn plan_segments(
        &mut self,
        candidates: impl Iterator<Item = SegmentId>,
        plan: &mut GarbagePlan,
    ) {
        let segments = &self.meta.segments;
        let mut passed = Vec::new();
        for segment in candidates
            .filter_map(|id| segments.get(id))
            .filter(|segment| !segment.state().is_healthy())
        {
            match self.segment(segment) {
                Ok(()) => passed.push(segment),
                Err(reason) => plan.kept.push((Garbage::Segment(segment.id()), reason)),
            }
        }
        // Each with the parents that it has yet to check.
        let mut waiting = HashMap::default();
        for &segment in &passed {
            let mut todo = vec![(segment, segment.parents())];
            while let Some((segment, parents)) = todo.pop() {
                // What led nowhere waits only for other drafts, which their task may still examine.
                let is_dead_end = is_abandoned(segments, segment);
                let blocks = |id: &SegmentId| {
                    !self.is_gone(*id) && (!is_dead_end || segments.get(*id).is_some_and(is_draft))
                };
                if let Some(first) = parents.iter().position(blocks) {
                    waiting.insert(segment.id(), &parents[first..]);
                } else if self.doomed.insert(segment.id()) {
                    plan.due.push(Garbage::Segment(segment.id()));
                    let children = segments.children(segment.id());
                    todo.extend(
                        children.filter_map(|child| Some((child, waiting.remove(&child.id())?))),
                    );
                }
            }
        }
        let held_back = passed.iter().filter(|segment| waiting.contains_key(&segment.id()));
        plan.kept
            .extend(held_back.map(|segment| (Garbage::Segment(segment.id()), Keep::ParentRemains)));
    }

    fn segment(&mut self, segment: &'a Segment) -> Result<(), Keep> {
        let meta = self.meta;
        keep_if(!meta.is_complete(), Keep::Incomplete)?;
        self.require_known(segment.collection())?;
        keep_if(
            segment.has_manifest() || segment.state() != SegmentState::Dropped,
            Keep::UnknownFiles,
        )?;
        keep_if(meta.garbage.is_pinned(segment.collection()), Keep::Pinned)?;
        self.require_age(segment.dropped_at(), self.policy.grace)?;
        keep_if(meta.store.is_held(segment.id()), Keep::InUse)?;
        keep_if(meta.could_be_replayed(segment), Keep::AheadOfCheckpoint)?;
        keep_if(
            !meta.segments.children(segment.id()).all(|child| self.is_indexed(child)),
            Keep::ChildNotIndexed,
        )
    }

    /// Whether `root` is ready, or is dropped and all its children count as indexed.
    fn is_indexed(&mut self, root: &'a Segment) -> bool {
        let segments = &self.meta.segments;
        let mut stack = vec![(root, false)];
        while let Some((segment, has_children_judged)) = stack.pop() {
            if has_children_judged {
                if segments.children(segment.id()).all(|child| self.is_known_indexed(child)) {
                    self.superseded.insert(segment.id());
                }
            } else if !self.indexed.contains_key(&segment.id())
                && !self.superseded.contains(&segment.id())
            {
                // Entered at once, so that a cycle ends here.
                let is_ready = self.meta.is_ready(segment);
                self.indexed.insert(segment.id(), is_ready);
                if !is_ready && !segment.state().is_healthy() {
                    stack.push((segment, true));
                    stack.extend(segments.children(segment.id()).map(|child| (child, false)));
                }
            }
        }
        self.is_known_indexed(root)
    }

    fn is_known_indexed(&self, segment: &Segment) -> bool {
        self.indexed.get(&segment.id()) == Some(&true) || self.superseded.contains(&segment.id())
    }

    fn verdict(&mut self, garbage: &Garbage) -> Verdict {
        let meta = self.meta;
        match garbage {
            Garbage::Segment(_) => None,
            Garbage::OrphanLogs(key) => Some(
                keep_if(meta.segments.get(key.segment).is_some(), Keep::UnknownFiles)
                    .and(keep_if(
                        self.reservations.contains(key.collection, key.segment.0),
                        Keep::InUse,
                    ))
                    .and(keep_if(meta.garbage.is_pinned(key.collection), Keep::Pinned)),
            ),
            Garbage::Build(id) => self.build(*id),
            Garbage::Index(id) => meta.indexes.definition(*id)?.deleted.then_some(Ok(())),
            Garbage::Rollback(plan) => {
                owes_rollback(&meta.segments, meta.compactions.get(*plan)?).then_some(Ok(()))
            }
            Garbage::Compaction(plan) => self.compaction(meta.compactions.get(*plan)?),
            Garbage::AnalyzeTask(id) => self.analyze_task(*id),
            Garbage::StatsTask(id) => {
                let task = meta.stats_tasks.get(*id)?;
                (self.is_gone(task.segment_id) || (task.can_recycle && task.state.has_ended()))
                    .then_some(Ok(()))
            }
            Garbage::PartitionStats(group, version) => self.partition_stats(group, *version),
            Garbage::StatsPointer(group) => {
                meta.partition_stats.current(group).is_none().then_some(Ok(()))
            }
            Garbage::Channel(channel) => self.channel(channel),
            Garbage::Partition(collection, partition) => {
                let is_dropped = is_partition_dropped(
                    meta.collections.get(*collection)?.partition(*partition)?.state,
                );
                is_dropped.then(|| self.require_empty(*collection, *partition))
            }
            Garbage::Collection(id) => is_collection_dropped(meta.collections.get(*id)?.state())
                .then(|| {
                    let has_work = meta.indexes.builds_by_collection(*id).next().is_some()
                        || meta.compactions.by_collection(*id).next().is_some()
                        || meta.analyze_tasks.by_collection(*id).next().is_some();
                    self.require_empty(*id, PartitionId::ALL).and(keep_if(has_work, Keep::NotEmpty))
                }),
        }
    }

    fn build(&self, id: BuildId) -> Verdict {
        let build = self.meta.indexes.build(id)?;
        let is_orphan = self.is_gone(build.segment_id);
        (is_orphan
            || build.deleted
            || !self.meta.indexes.is_definition_live(build.collection_id, build.index_id))
        .then(|| {
            keep_if(self.meta.garbage.is_pinned(build.collection_id), Keep::Pinned)?;
            keep_if(build.index_store_path_version.name().is_none(), Keep::UnknownFiles)?;
            if is_orphan { Ok(()) } else { self.require_known(build.collection_id) }
        })
    }

    fn compaction(&self, task: &CompactionTask) -> Verdict {
        // Milvus 2.4.5 wrote some of these in milliseconds.
        let seconds = [task.start_time.0, task.end_time.0]
            .map(|time| if time > 100_000_000_000 { time / 1000 } else { time });
        let ended =
            UnixNanos((seconds[0].max(seconds[1]).max(0) as u64).saturating_mul(1_000_000_000));
        task.state.has_ended().then(|| {
            keep_if(owes_rollback(&self.meta.segments, task), Keep::NotEmpty)?;
            self.require_age(ended, self.policy.task_retention)
        })
    }

    fn analyze_task(&self, id: TaskId) -> Verdict {
        let task = self.meta.analyze_tasks.get(id)?;
        let needed = self.needed_analyses.get_or_init(|| {
            let of_stats = self.meta.partition_stats.iter().map(|stats| stats.analyze_task_id);
            self.meta.compactions.iter().map(|task| task.analyze_task_id).chain(of_stats).collect()
        });
        let is_over =
            task.state.has_ended() || self.is_dropped(task.collection_id, task.partition_id);
        // It stores no time, but its id was cut from the clock.
        let created = UnixNanos(Timestamp(id.0.max(0) as u64).millis().saturating_mul(1_000_000));
        (is_over && !needed.contains(&id))
            .then(|| self.require_age(created, self.policy.task_retention))
    }

    fn partition_stats(&self, group: &StatsGroup, version: PlanId) -> Verdict {
        let stats = &self.meta.partition_stats;
        stats.get(group, version)?;
        let is_recent = stats
            .versions(group)
            .iter()
            .rev()
            .take(STATS_VERSIONS)
            .any(|recent| recent.version == version);
        let is_old = !is_recent && stats.current_version(group) != Some(version);
        let known = self.require_known(group.collection);
        (is_old || known.is_err() || self.is_dropped(group.collection, group.partition))
            .then_some(known)
    }

    fn channel(&self, channel: &Channel) -> Verdict {
        let meta = self.meta;
        let status = meta.channels.get(channel)?;
        meta.collections.by_channel(channel).is_none().then(|| {
            keep_if(status.is_live() && !status.is_dropped(), Keep::UnknownCollection)?;
            let mut segments = meta
                .segments
                .by_channel(channel)
                .chain(meta.segments.dropped().by_channel(channel));
            keep_if(segments.next().is_some(), Keep::NotEmpty)
        })
    }

    fn is_gone(&self, id: SegmentId) -> bool {
        self.doomed.contains(&id) || self.meta.segments.get(id).is_none()
    }

    fn is_dropped(&self, collection: CollectionId, partition: PartitionId) -> bool {
        self.meta.collections.get(collection).is_some_and(|collection| {
            is_collection_dropped(collection.state())
                || collection
                    .partition(partition)
                    .is_none_or(|partition| is_partition_dropped(partition.state))
        })
    }

    /// The owner's record goes last, since garbage of an unknown collection is kept.
    fn require_empty(&self, collection: CollectionId, partition: PartitionId) -> Result<(), Keep> {
        let occupied = self.occupied.get_or_init(|| {
            let stats = self
                .meta
                .partition_stats
                .iter()
                .map(|stats| (stats.collection_id, stats.partition_id));
            let logs =
                self.meta.segments.orphan_logs().map(|(key, _)| (key.collection, key.partition));
            stats.chain(logs).flat_map(|owner| [owner, (owner.0, PartitionId::ALL)]).collect()
        });
        keep_if(
            occupied.contains(&(collection, partition))
                || !self.meta.segments.is_collected(collection, partition),
            Keep::NotEmpty,
        )
    }

    fn require_known(&self, collection: CollectionId) -> Result<(), Keep> {
        keep_if(self.meta.collections.get(collection).is_none(), Keep::UnknownCollection)
    }

    fn require_age(&self, since: UnixNanos, age: Duration) -> Result<(), Keep> {
        keep_if(self.meta.taken_at.since(since) < age, Keep::TooRecent)
    }
}
