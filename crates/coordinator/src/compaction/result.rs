//! What a compaction's worker is given and what it gives back.

use std::collections::BTreeMap;
use std::ops::Range;

use segmeta_model::{
    Attempt, Binlog, CompactionTask, FieldId, LogId, PlanId, SegmentId, Statistics, TextIndexStats,
};
use segmeta_segment::{LogKind, Logs, Segment, SegmentMeta};
use segmeta_store::Result;

use super::task_record;
use crate::segment_record;

/// All that a worker needs for one attempt at a compaction.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assignment {
    /// The task.
    pub task: CompactionTask,
    /// This attempt.
    pub attempt: Attempt,
    /// The ids for its output segments and logs. No other attempt has them, and no sweep touches
    /// files under them while the task runs.
    pub ids: Range<i64>,
    /// The inputs as they are now.
    pub inputs: Vec<Segment>,
    /// At level zero: the segments that the deletes may apply to.
    pub targets: Vec<Segment>,
}

impl Assignment {
    /// The result of a worker that read exactly the [`inputs`](Self::inputs) given here.
    pub fn rewritten(&self, outputs: Vec<Output>) -> RewriteResult {
        RewriteResult {
            plan: self.task.plan_id,
            attempt: self.attempt,
            read: self.versions(),
            outputs,
        }
    }

    /// The same for level zero. `targets` must name every segment that was examined.
    pub fn applied(&self, targets: Vec<Target>) -> LevelZeroResult {
        LevelZeroResult {
            plan: self.task.plan_id,
            attempt: self.attempt,
            read: self.versions(),
            targets,
        }
    }

    fn versions(&self) -> Vec<InputVersion> {
        self.inputs.iter().map(InputVersion::of).collect()
    }
}

/// The deletes of an input that a worker has read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputVersion {
    /// The input.
    pub segment: SegmentId,
    /// Its delta logs.
    pub delta_logs: Vec<LogId>,
    /// Its manifest, if it has one, which lists deletes too.
    pub manifest_path: String,
}

impl InputVersion {
    /// All of `segment`'s deletes.
    pub fn of(segment: &Segment) -> Self {
        let delta_logs = segment.files(LogKind::Delta).iter().map(|log| log.log_id).collect();
        Self { segment: segment.id(), delta_logs, manifest_path: segment.info().manifest_path }
    }
}

/// The result of a mix, clustering or sort.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RewriteResult {
    /// The task.
    pub plan: PlanId,
    /// The attempt that made it.
    pub attempt: Attempt,
    /// The deletes that it applied, for every input.
    pub read: Vec<InputVersion>,
    /// The new segments; exactly one for a sort.
    pub outputs: Vec<Output>,
}

/// A segment that a compaction wrote. One without rows is stored as dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// One of the attempt's [ids](Assignment::ids).
    pub id: SegmentId,
    /// Its rows, which must be those that its insert logs count.
    pub rows: i64,
    /// Its files, all of them durable.
    pub logs: Logs,
    /// Whether its rows are in primary key order. A sort's are, whatever this says.
    pub is_sorted: bool,
    /// The format that was really written.
    pub storage_version: i64,
    /// Its manifest, if it has one.
    pub manifest_path: String,
    /// With a manifest, its totals.
    pub stats: Option<Statistics>,
    /// The text indexes that were built with it.
    pub text_stats_logs: BTreeMap<FieldId, TextIndexStats>,
}

/// The result of a level-zero compaction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LevelZeroResult {
    /// The task.
    pub plan: PlanId,
    /// The attempt that made it.
    pub attempt: Attempt,
    /// The deletes that it distributed, for every input.
    pub read: Vec<InputVersion>,
    /// Every segment that it examined, also those that no delete matched.
    pub targets: Vec<Target>,
}

/// What a level-zero compaction has for one segment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The segment.
    pub segment: SegmentId,
    /// Its new delta logs, named from the attempt's [ids](Assignment::ids).
    pub deltas: Vec<Binlog>,
    /// Its new manifest, if that is where its deletes are listed.
    pub manifest: Option<ManifestChange>,
}

/// A step from one manifest to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManifestChange {
    /// The manifest that it builds on, which must still be the segment's.
    pub base: String,
    /// The new one.
    pub path: String,
    /// The new totals.
    pub stats: Statistics,
}

/// The task's inputs, provided that each is live and has no deletes beyond those that were `read`.
pub(super) fn unchanged_inputs(
    segments: &SegmentMeta,
    task: &CompactionTask,
    read: &[InputVersion],
) -> Result<Vec<Segment>> {
    let read: BTreeMap<_, _> = read.iter().map(|version| (version.segment, version)).collect();
    let unchanged = |&id: &SegmentId| {
        let read = read.get(&id).ok_or_else(|| {
            task_record(task.plan_id)
                .invalid(format!("the result does not say what it read of segment {id}"))
        })?;
        let input = segments.require(id)?;
        if !input.state().is_healthy() {
            return Err(segment_record(id).conflict("it was dropped during the compaction"));
        }
        let (stored, applied) =
            (InputVersion::of(input), foldhash::HashSet::from_iter(&read.delta_logs));
        if stored.manifest_path != read.manifest_path
            || stored.delta_logs.iter().any(|log| !applied.contains(log))
        {
            return Err(segment_record(id)
                .conflict("it has gained deletes that the compaction did not read"));
        }
        Ok(input.clone())
    };
    task.input_segments.iter().map(unchanged).collect()
}
