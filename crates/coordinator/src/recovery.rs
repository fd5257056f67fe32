//! What a reader must load for a channel, and where it must resume.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use segmeta_model::{
    Channel, MsgPosition, PartitionId, PlanId, SegmentId, SegmentLevel, Timestamp,
};
use segmeta_segment::{Group, LogKind, Segment};
use segmeta_store::Result;

use crate::MetaSnapshot;
use crate::lineage::{descendants, is_abandoned, is_draft};

/// What to serve for a channel. Each stored row is in exactly one of its segments, and each list is
/// in the order of the ids.
///
/// To catch up, read the queue from [`resume_at`](Self::resume_at). Pass over the rows that a
/// segment's files already cover, which are those up to its
/// [`dml_time`](Segment::dml_time), also for the segments in
/// [`replay_exclusions`](MetaSnapshot::replay_exclusions).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecoveryView {
    /// The channel.
    pub channel: Channel,
    /// To be served as sealed. Dropped ones stand in for outputs that are not indexed yet.
    pub flushed: Vec<Segment>,
    /// To be served as growing.
    pub growing: Vec<Segment>,
    /// Deletes to apply to both.
    pub level_zero: Vec<Segment>,
    /// Where to resume. Without a position, read the channel from its beginning, unless it is dropped.
    pub resume_at: Option<MsgPosition>,
    /// The earliest delete that is not in the served segments' own logs may be this old.
    pub delete_checkpoint: Option<Timestamp>,
    /// The current partition stats of each partition that has any.
    pub stats_versions: BTreeMap<PartitionId, PlanId>,
}

impl MetaSnapshot {
    /// What to serve for a channel. Dropped segments cost nothing unless they are served.
    ///
    /// An output that is not [ready](Self::is_ready) gives way to its parents, together with all
    /// else that was made from them. Unlike Milvus, this never happens once any of those has deletes
    /// of its own, which the parents would lack.
    pub fn recovery_view(&self, channel: &Channel) -> Result<RecoveryView> {
        self.view(channel, |_| true)
    }

    /// [`recovery_view`](Self::recovery_view) for some partitions, and the deletes that span all.
    pub fn recovery_view_of(
        &self,
        channel: &Channel,
        partitions: &[PartitionId],
    ) -> Result<RecoveryView> {
        self.view(channel, |partition| {
            partition == PartitionId::ALL || partitions.contains(&partition)
        })
    }

    /// The dropped segments that hold rows after the channel's resume position. A reader must not
    /// take those rows from the queue: they are deleted, or live on in a compaction's output.
    ///
    /// This visits all dropped segments of the channel.
    pub fn replay_exclusions<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Segment> {
        let resume_at = self.resume_position(channel).map(|position| position.timestamp);
        self.segments
            .dropped()
            .by_channel(channel)
            .filter(move |segment| segment.dml_time().is_none_or(|time| Some(time) > resume_at))
    }

    /// Whether `segment` is ahead of the checkpoint of a channel that is still read. Without its
    /// record, its rows would be taken from the queue again.
    pub fn could_be_replayed(&self, segment: &Segment) -> bool {
        let (channels, channel) = (&self.channels, segment.channel());
        let is_read = !channels.is_dropped(channel)
            && (channels.is_live(channel) || self.collections.is_live(segment.collection()));
        let checkpoint =
            channels.checkpoint(channel).map(|position| position.timestamp).unwrap_or_default();
        is_read
            && segment.dml_time().unwrap_or_default().max(segment.info().commit_timestamp)
                > checkpoint
    }

    /// Where readers and writers of a channel resume: its checkpoint, or else the earliest start
    /// of its segments, or else the start of its collection. A dropped channel has none.
    pub fn resume_position(&self, channel: &Channel) -> Option<MsgPosition> {
        if self.channels.is_dropped(channel) {
            return None;
        }
        let earliest = || {
            // A segment without a position sorts first: its rows may be anywhere in the queue.
            let segments =
                self.segments.by_channel(channel).filter(|segment| !segment.is_importing());
            let info =
                segments.min_by_key(|segment| segment.start_time().or(segment.dml_time()))?.info();
            // Milvus resumes where the files end, which may be past deletes that are not stored yet.
            info.start_position.or(info.dml_position).filter(MsgPosition::is_seekable)
        };
        self.channels
            .checkpoint(channel)
            .cloned()
            .or_else(earliest)
            .or_else(|| self.collections.start_position(channel))
    }

    fn view(
        &self,
        channel: &Channel,
        is_wanted: impl Fn(PartitionId) -> bool,
    ) -> Result<RecoveryView> {
        self.require_channel(channel)?;
        let groups = self
            .segments
            .healthy()
            .groups_by_channel(channel)
            .filter(|group| is_wanted(group.partition));
        let live = groups.flat_map(Group::iter).filter(|segment| can_be_served(segment));
        let mut served: Vec<&Segment> = Selection::new(self, live).settle();
        served.sort_by_key(|segment| segment.id());

        let (mut flushed, mut growing, mut level_zero) = (Vec::new(), Vec::new(), Vec::new());
        for segment in served {
            let is_open = segment.state().is_healthy() && !segment.state().is_flush_state();
            match segment.level() {
                _ if is_open || segment.is_invisible() => growing.push(segment.clone()),
                SegmentLevel::L0 => level_zero.push(segment.clone()),
                _ => flushed.push(segment.clone()),
            }
        }
        let resume_at = self.resume_position(channel);
        let delete_times = level_zero
            .iter()
            .filter_map(Segment::start_time)
            .chain(resume_at.as_ref().map(|position| position.timestamp));
        let stats = self
            .partition_stats
            .groups_by_channel(channel)
            .filter(|group| is_wanted(group.partition));
        let stats_versions = stats
            .filter_map(|group| {
                Some((group.partition, self.partition_stats.current(group)?.version))
            })
            .collect();
        Ok(RecoveryView {
            channel: channel.clone(),
            delete_checkpoint: delete_times.min(),
            flushed,
            growing,
            level_zero,
            resume_at,
            stats_versions,
        })
    }
}

fn can_be_served(segment: &Segment) -> bool {
    let has_data = segment.rows() > 0
        || segment.start_time().or(segment.dml_time()).is_some()
        || segment.file_count() > 0;
    has_data && !segment.is_fake() && !segment.is_importing() && !is_draft(segment)
}

/// A set of segments that holds each row once, while it moves up the lineage.
struct Selection<'a> {
    meta: &'a MetaSnapshot,
    served: HashMap<SegmentId, &'a Segment>,
    /// What has given way to its ancestors.
    replaced: HashSet<SegmentId>,
    /// The parents that cannot stand in. Siblings share their fate, so one refusal does for all.
    refused: HashSet<&'a [SegmentId]>,
}

impl<'a> Selection<'a> {
    fn new(meta: &'a MetaSnapshot, live: impl Iterator<Item = &'a Segment>) -> Self {
        Self {
            meta,
            served: live.map(|segment| (segment.id(), segment)).collect(),
            replaced: HashSet::default(),
            refused: HashSet::default(),
        }
    }

    fn settle(mut self) -> Vec<&'a Segment> {
        let mut todo: Vec<&Segment> = self.served.values().copied().collect();
        todo.sort_by_key(|segment| segment.id());
        self.resolve_overlaps(&todo);
        while let Some(segment) = todo.pop() {
            if !segment.parents().is_empty()
                && self.served.contains_key(&segment.id())
                && !self.meta.is_ready(segment)
            {
                todo.extend(self.fall_back(segment).into_iter().flatten());
            }
        }
        self.served.into_values().collect()
    }

    /// Milvus stores outputs before it retires inputs, so a crash can leave both live.
    fn resolve_overlaps(&mut self, live: &[&'a Segment]) {
        let segments = &self.meta.segments;
        for parent in live {
            for child in segments.children(parent.id()) {
                let is_served = |segment: &Segment| {
                    segment.id() != parent.id() && self.served.contains_key(&segment.id())
                };
                let overlaps = self.served.contains_key(&parent.id())
                    && (is_served(child)
                        || descendants(segments, [child.id()]).into_iter().any(is_served));
                if overlaps && self.fall_back(child).is_none() {
                    self.served.remove(&parent.id());
                }
            }
        }
    }

    fn fall_back(&mut self, seed: &'a Segment) -> Option<Vec<&'a Segment>> {
        if self.refused.contains(seed.parents()) {
            return None;
        }
        let restored = self.restore_parents(seed);
        if restored.is_none() {
            self.refused.insert(seed.parents());
        }
        restored
    }

    /// Replaces `seed`, and all that shares rows with its parents, by their parents, which it
    /// returns. Changes nothing unless they hold exactly the same rows and deletes.
    fn restore_parents(&mut self, seed: &'a Segment) -> Option<Vec<&'a Segment>> {
        let segments = &self.meta.segments;
        let (mut leaving, mut parents) = (HashSet::default(), BTreeMap::new());
        let mut todo = vec![seed];
        while let Some(segment) = todo.pop() {
            if self.replaced.contains(&segment.id())
                || is_abandoned(segments, segment)
                || !leaving.insert(segment.id())
            {
                continue;
            }
            let own: Vec<&Segment> =
                segment.parents().iter().map(|id| segments.get(*id)).collect::<Option<_>>()?;
            // Live parents get every delete that their children do.
            let has_newer_deletes =
                may_have_deletes(segment) && !own.iter().all(|parent| parent.state().is_healthy());
            let was_dropped_for_good = !segment.state().is_healthy()
                && segment.rows() > 0
                && segments.children(segment.id()).all(|child| is_abandoned(segments, child));
            if has_newer_deletes || was_dropped_for_good {
                return None;
            }
            todo.extend(segments.children(segment.id()));
            for parent in own {
                if parents.insert(parent.id(), parent).is_none() {
                    todo.extend(segments.children(parent.id()));
                }
            }
        }
        parents.retain(|id, _| !leaving.contains(id) && !self.replaced.contains(id));
        if parents.is_empty()
            || parents.values().any(|parent| parent.is_invisible() || !can_be_served(parent))
        {
            return None;
        }
        for id in &leaving {
            self.served.remove(id);
        }
        self.replaced.extend(leaving);
        self.served.extend(&parents);
        Some(parents.into_values().collect())
    }
}

/// Whether some of the rows of `segment` may be deleted by its own logs.
pub(crate) fn may_have_deletes(segment: &Segment) -> bool {
    // A manifest without totals may list any.
    let is_unknown = segment.has_manifest() && segment.info().stats.is_none();
    is_unknown || segment.deletes() > 0 || !segment.files(LogKind::Delta).is_empty()
}
