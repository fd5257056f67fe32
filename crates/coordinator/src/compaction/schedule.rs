//! Planning a compaction, storing it and handing it to a worker.

use std::ops::Range;

use segmeta_analyze::AnalyzeMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_model::{
    Attempt, CompactionTask, CompactionTaskState as State, CompactionType, JobState, NodeId,
    PlanId, SegmentId, SegmentLevel, SegmentState, TaskId, TriggerId,
};
use segmeta_segment::{Claim, Segment, SegmentMeta};
use segmeta_store::{MetaStore, Result, Tx};

use super::rollback::discard_attempt;
use super::{Assignment, attempt_of, clustering, level_zero, reserved_ids, task_record};
use crate::garbage::note_leftovers;
use crate::ids::MAX_IDS_AT_ONCE;
use crate::lineage::{has_live_copy, is_draft, is_live};
use crate::{Meta, MetaSnapshot, segment_record};

/// As Milvus reserves. Ids cost nothing.
const IDS_PER_INPUT_FILE: usize = 10_000;
/// A level-zero task needs an id for each target, however few its inputs are.
const MIN_IDS: usize = 1 << 20;

impl Meta {
    /// Describes a mix, clustering, level-zero or sort compaction of `inputs`, with fresh ids. It
    /// stores nothing, so you can set its limits or its trigger before you
    /// [start](Self::start_compaction) it.
    ///
    /// A started task is [assigned](Self::assign_compaction) and then
    /// [completed](Self::complete_compaction) (or, at level zero,
    /// [applied](Self::complete_level_zero)), [requeued](Self::requeue_compaction) or
    /// [failed](Self::fail_compaction). A completed clustering is
    /// [published](Self::publish_clustering) once its outputs are indexed.
    pub async fn plan_compaction(
        &self,
        kind: CompactionType,
        inputs: &[SegmentId],
    ) -> Result<CompactionTask> {
        let meta = self.snapshot();
        let segments: Vec<&Segment> =
            inputs.iter().map(|id| meta.segments.require(*id)).collect::<Result<_>>()?;
        let first =
            segments.first().ok_or_else(|| task_record(PlanId(0)).invalid("it has no inputs"))?;
        let collection = meta.collections.require(first.collection())?;
        let ttl_seconds =
            collection.property("collection.ttl.seconds").and_then(|text| text.parse::<i64>().ok());
        let own = self.allocate_ids(2).await?;
        let mut task = CompactionTask {
            plan_id: PlanId(own.start),
            trigger_id: TriggerId(own.start),
            collection_id: first.collection(),
            partition_id: first.partition(),
            channel: first.channel().clone(),
            r#type: kind,
            collection_ttl: ttl_seconds.unwrap_or(0).saturating_mul(1_000_000_000),
            total_rows: segments.iter().map(|segment| segment.rows()).fold(0, i64::saturating_add),
            input_segments: inputs.to_vec(),
            schema: Some((**collection.schema()).clone()),
            max_size: self.config.ingest.segment_bytes,
            pre_allocated_segment_ids: Some(self.reserve_ids(&meta, inputs).await?.into()),
            ..CompactionTask::default()
        };
        match kind {
            CompactionType::LevelZero => {
                task.pos = segments
                    .iter()
                    .max_by_key(|segment| level_zero::last_delete(segment))
                    .and_then(|last| last.info().dml_position)
            }
            CompactionType::Clustering => {
                task.clustering_key_field = collection
                    .schema()
                    .fields
                    .iter()
                    .find(|field| field.is_clustering_key)
                    .cloned();
                task.analyze_task_id = TaskId(own.start + 1);
            }
            _ => {}
        }
        Ok(task)
    }

    /// Stores a planned task, which holds its inputs from then on until it ends, across restarts too.
    /// A clustering by a vector field gets its analyze task in the same commit.
    ///
    /// Give the [`Claim`] on the inputs if you made one while choosing them. A level-zero task is
    /// [`NotReady`](crate::Error::NotReady) while a segment that its deletes may hit is unflushed.
    pub async fn start_compaction(
        &self,
        task: &CompactionTask,
        claim: Option<Claim>,
    ) -> Result<()> {
        self.store()
            .commit(|tx| {
                if tx.get::<CompactionTaskMeta>()?.get(task.plan_id).is_some() {
                    return tx.edit::<CompactionTaskMeta>()?.add(task.clone());
                }
                claim.map(|claim| tx.edit::<SegmentMeta>()?.redeem(claim)).transpose()?;
                check_plan(tx, task)?;
                tx.edit::<CompactionTaskMeta>()?.add(task.clone())?;
                clustering::start_analysis(tx, task)
            })
            .await
    }

    /// Hands a task to `node`, and returns what that needs. A clustering is
    /// [`NotReady`](crate::Error::NotReady) until its [analysis](Self::assign_analysis) has finished.
    /// Asking again for the same node gives the same attempt, with the inputs as they are then.
    pub async fn assign_compaction(&self, plan: PlanId, node: NodeId) -> Result<Assignment> {
        self.store()
            .commit(|tx| {
                let analysis = tx.get::<CompactionTaskMeta>()?.require(plan)?.analyze_task_id;
                let analysis = tx
                    .get::<AnalyzeMeta>()?
                    .get(analysis)
                    .map(|analysis| (analysis.state, analysis.version));
                let mut tasks = tx.edit::<CompactionTaskMeta>()?;
                tasks.assign(plan, node)?;
                match analysis {
                    Some((JobState::Finished, version)) => {
                        tasks.update(plan, |task| task.analyze_version = version)?
                    }
                    Some((JobState::Failed, _)) => {
                        return Err(task_record(plan).conflict("its analysis has failed"));
                    }
                    Some(_) => {
                        return Err(task_record(plan).not_ready("its analysis has not finished"));
                    }
                    None => {}
                }
                let task = tasks.require(plan)?.clone();
                let segments = tx.get::<SegmentMeta>()?;
                Ok(Assignment {
                    attempt: attempt_of(&task),
                    ids: reserved_ids(&task),
                    inputs: task
                        .input_segments
                        .iter()
                        .map(|id| segments.require(*id).cloned())
                        .collect::<Result<_>>()?,
                    targets: level_zero::targets(segments, &task).cloned().collect(),
                    task,
                })
            })
            .await
    }

    /// Takes a task back from the worker on `attempt`, because that is lost or its result was
    /// refused. The next attempt gets new ids, and the files of this one become garbage. If the
    /// task has moved on from that attempt, nothing changes. A task that has lost an input can
    /// only be [failed](Self::fail_compaction).
    pub async fn requeue_compaction(&self, plan: PlanId, attempt: Attempt) -> Result<()> {
        let meta = self.snapshot();
        let ids = self.reserve_ids(&meta, &meta.compactions.require(plan)?.input_segments).await?;
        self.store()
            .commit(|tx| {
                let task = tx.get::<CompactionTaskMeta>()?.require(plan)?.clone();
                if attempt_of(&task) != attempt || task.state != State::Executing {
                    return Ok(());
                }
                discard_attempt(tx, &task)?;
                note_leftovers(tx, &task, self.config.garbage.grace)?;
                let mut tasks = tx.edit::<CompactionTaskMeta>()?;
                tasks.requeue(plan)?;
                tasks.update(plan, |task| task.pre_allocated_segment_ids = Some(ids.into()))
            })
            .await
    }

    async fn reserve_ids(&self, meta: &MetaSnapshot, inputs: &[SegmentId]) -> Result<Range<i64>> {
        let files = inputs
            .iter()
            .filter_map(|id| meta.segments.get(*id))
            .map(|input| input.file_count().max(0) as usize);
        let count = files.fold(0, usize::saturating_add).saturating_mul(IDS_PER_INPUT_FILE);
        self.allocate_ids(count.clamp(MIN_IDS, MAX_IDS_AT_ONCE)).await
    }
}

fn check_plan(tx: &mut Tx<'_>, task: &CompactionTask) -> Result<()> {
    use CompactionType as Kind;
    let invalid = |reason: &str| Err(task_record(task.plan_id).invalid(reason));
    match task.r#type {
        Kind::Sort if task.input_segments.len() != 1 => return invalid("a sort has one input"),
        Kind::Clustering if task.clustering_key_field.is_none() => {
            return invalid("a clustering needs a key field");
        }
        Kind::Mix | Kind::Sort | Kind::Clustering | Kind::LevelZero => {}
        _ => return invalid("only mix, clustering, level-zero and sort compactions can be run"),
    }
    if reserved_ids(task).is_empty() {
        return invalid("it has no ids for its outputs");
    }
    let meta = MetaSnapshot::within(tx)?;
    for &id in &task.input_segments {
        let input = meta.segments.require(id)?;
        if (input.collection(), input.partition(), input.channel())
            != (task.collection_id, task.partition_id, &task.channel)
        {
            return invalid(&format!("segment {id} belongs to another partition or channel"));
        }
        if (input.level() == SegmentLevel::L0) != (task.r#type == Kind::LevelZero) {
            return invalid(&format!("segment {id} is at level {}", input.level()));
        }
        tx.edit::<SegmentMeta>()?.require_unclaimed(id)?;
        // Compaction tasks settle between themselves who may share an input.
        let is_in_a_task = meta.compactions.holds(id);
        let obstacle = match input.state() {
            SegmentState::Flushed if input.is_importing() => {
                return Err(segment_record(id).not_ready("its import is not committed"));
            }
            SegmentState::Flushed if is_in_a_task => continue,
            SegmentState::Flushed if tx.is_held(id) => "another task holds it",
            SegmentState::Flushed if is_draft(input) => "it was never published",
            SegmentState::Flushed if has_live_copy(&meta.segments, id) => {
                "it has a live copy already"
            }
            // Undoing the interrupted compaction that made it would take the other inputs' rows along.
            SegmentState::Flushed
                if input.parents().iter().any(|id| is_live(&meta.segments, *id)) =>
            {
                "a parent is still live"
            }
            SegmentState::Flushed => continue,
            _ => "it is not flushed",
        };
        return Err(segment_record(id).conflict(obstacle));
    }
    if task.r#type == Kind::LevelZero { level_zero::check_cut_off(&meta, task) } else { Ok(()) }
}
