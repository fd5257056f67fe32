//! A compaction's worker. It knows only its assignment and the files.

use segmeta_coordinator::{Assignment, LevelZeroResult, Output, RewriteResult, Target};
use segmeta_model::{CompactionType as Kind, SegmentId};
use segmeta_segment::SegmentKey;
use segmeta_store::Error;

use crate::bucket::{Bucket, Contents};
use crate::outcome::Event;
use crate::shard::{Entry, counted};
use crate::world::{World, chance, pause};

#[derive(Clone)]
enum Work {
    Rewritten(RewriteResult),
    Applied(LevelZeroResult),
}

pub(crate) async fn run(world: &World, assignment: Assignment) {
    let (plan, kind) = (assignment.task.plan_id, assignment.task.r#type);
    pause(0..if chance(10) { 9000 } else { 1500 }).await;
    // Files may be gone by now if the task has ended, or a target has been compacted.
    let Ok(work) = compute(&world.bucket, &assignment) else { return };
    pause(0..if chance(10) { 9000 } else { 2000 }).await;
    if chance(5) {
        return world.recorder.count(Event::WorkerLost);
    }
    let (completed, refused) = match kind {
        Kind::Sort
            if assignment.inputs[0].is_invisible()
                && assignment.inputs[0].is_created_by_compaction() =>
        {
            (Event::DraftSorted, Event::SortRefused)
        }
        Kind::Sort => (Event::SortCompleted, Event::SortRefused),
        Kind::Clustering => (Event::ClusteringCompleted, Event::ClusteringRefused),
        Kind::LevelZero => (Event::LevelZeroCompleted, Event::LevelZeroRefused),
        _ => (Event::MixCompleted, Event::MixRefused),
    };
    for is_repeat in [false, true] {
        let (result, made) = match work.clone() {
            Work::Rewritten(work) => {
                let made = work.outputs.iter().map(|output| output.id).collect::<Vec<_>>();
                (world.meta().complete_compaction(work).await.map(drop), made)
            }
            Work::Applied(work) => {
                let hit = work.targets.iter().filter(|target| !target.deltas.is_empty());
                let hit = hit.map(|target| target.segment).collect();
                (world.meta().complete_level_zero(work).await, hit)
            }
        };
        let call =
            format_args!("complete {kind} {plan}, attempt {}, in {made:?}", assignment.attempt);
        match world.trace(call, result) {
            _ if is_repeat => {}
            Ok(()) => world.recorder.count(completed),
            Err(Error::Conflict { .. } | Error::NotReady { .. }) => world.recorder.count(refused),
            Err(Error::StaleAttempt { .. }) => world.recorder.count(Event::StaleResultRefused),
            Err(_) => {}
        }
        if chance(75) {
            return;
        }
        pause(0..3000).await;
    }
}

fn compute(bucket: &Bucket, assignment: &Assignment) -> Result<Work, String> {
    let inputs: Vec<Contents> =
        assignment.inputs.iter().map(|input| bucket.read(input)).collect::<Result<_, _>>()?;
    Ok(match assignment.task.r#type {
        Kind::LevelZero => Work::Applied(distribute(bucket, assignment, &inputs)?),
        _ => Work::Rewritten(rewrite(bucket, assignment, &inputs)),
    })
}

fn distribute(
    bucket: &Bucket,
    assignment: &Assignment,
    inputs: &[Contents],
) -> Result<LevelZeroResult, String> {
    let mut segments: Vec<_> = assignment.targets.iter().collect();
    segments.sort_by_key(|segment| segment.id());
    let mut targets = Vec::new();
    for (segment, id) in segments.into_iter().zip(assignment.ids.clone()) {
        let rows = bucket.read(segment)?.rows;
        let deletes = inputs.iter().flat_map(|input| input.deletes.iter().copied());
        let hits: Vec<Entry> =
            deletes.filter(|delete| rows.iter().any(|row| delete.hits(*row))).collect();
        let log = (!hits.is_empty()).then(|| bucket.write_deletes(segment.key(), id, &hits));
        targets.push(Target { segment: segment.id(), deltas: Vec::from_iter(log), manifest: None });
    }
    Ok(assignment.applied(targets))
}

fn rewrite(bucket: &Bucket, assignment: &Assignment, inputs: &[Contents]) -> RewriteResult {
    let kind = assignment.task.r#type;
    let mut rows: Vec<Entry> = inputs.iter().flat_map(Contents::remaining).collect();
    let is_sorted = kind == Kind::Sort || chance(35);
    if is_sorted {
        rows.sort();
    }
    let parts = if kind == Kind::Clustering || (kind == Kind::Mix && chance(50)) { 2 } else { 1 };
    let output = |part: u64| {
        let first_id = assignment.ids.start + 2 * part as i64;
        let rows: Vec<Entry> = rows.iter().copied().filter(|row| row.key % parts == part).collect();
        let key = SegmentKey { segment: SegmentId(first_id), ..assignment.inputs[0].key() };
        let logs = bucket.write_rows(key, first_id + 1, &rows);
        Output { id: key.segment, rows: counted(rows.len()), logs, is_sorted, ..Output::default() }
    };
    assignment.rewritten((0..parts).map(output).collect())
}
