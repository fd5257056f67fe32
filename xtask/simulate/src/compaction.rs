//! Choosing compactions, and seeing each through from whatever state is stored.

use std::collections::BTreeSet;
use std::rc::Rc;

use segmeta_coordinator::MetaSnapshot;
use segmeta_model::{
    Attempt, Channel, CollectionId, CompactionTask, CompactionTaskState as State,
    CompactionType as Kind, NodeId, PartitionId, PlanId, SegmentId, SegmentLevel, SegmentState,
};
use segmeta_segment::Segment;
use tokio::sync::oneshot;

use crate::outcome::Event;
use crate::world::{World, chance, pause, sorted};
use crate::{jobs, worker};

pub(crate) async fn schedule(world: Rc<World>) {
    loop {
        pause(300..2200).await;
        let (mix, sort, level_zero) = (Kind::Mix, Kind::Sort, Kind::LevelZero);
        let kinds =
            [mix, mix, mix, sort, sort, level_zero, level_zero, level_zero, Kind::Clustering];
        let kind = kinds[fastrand::usize(..kinds.len())];
        let channel = world.any_shard().borrow().channel.clone();
        if let Some(inputs) = choose_inputs(&world.meta().snapshot(), &channel, kind) {
            start(&world, kind, &inputs).await;
        }
    }
}

fn choose_inputs(meta: &MetaSnapshot, channel: &Channel, kind: Kind) -> Option<Vec<SegmentId>> {
    let fits = |segment: &&Segment| match kind {
        _ if segment.state() != SegmentState::Flushed || meta.store.is_held(segment.id()) => false,
        _ if segment.level() == SegmentLevel::L0 => kind == Kind::LevelZero,
        Kind::LevelZero => false,
        Kind::Sort => !segment.is_sorted(),
        _ => !segment.is_invisible(),
    };
    let candidates = meta.segments.healthy().by_channel(channel).filter(fits);
    let mut candidates = sorted(candidates.map(|segment| (segment.id(), segment.partition())));
    // The oldest deletes are the likeliest to have all their rows flushed.
    if kind != Kind::LevelZero || chance(25) {
        fastrand::shuffle(&mut candidates);
    }
    let partition = candidates.first()?.1;
    let group = candidates.into_iter().filter(|(_, other)| *other == partition);
    let count = if kind == Kind::Sort { 1 } else { fastrand::usize(1..4) };
    Some(group.map(|(id, _)| id).take(count).collect())
}

async fn start(world: &World, kind: Kind, inputs: &[SegmentId]) {
    let planned = async {
        let task = world.meta().plan_compaction(kind, inputs).await?;
        pause(0..200).await;
        world.meta().start_compaction(&task, None).await.map(|()| task.plan_id)
    };
    let result = planned.await;
    let _ = world.trace(format_args!("start {kind} of {inputs:?}"), result);
}

pub(crate) async fn dispatch(world: Rc<World>) {
    let mut seen = BTreeSet::new();
    loop {
        pause(100..600).await;
        let tasks = world.meta().snapshot().compactions;
        for plan in sorted(tasks.unfinished().map(|task| task.plan_id)) {
            if seen.insert(plan) {
                world.spawn(|world| drive(world, plan));
            }
        }
    }
}

async fn drive(world: Rc<World>, plan: PlanId) {
    loop {
        pause(50..900).await;
        let meta = world.newest.borrow().clone();
        let Some(task) = meta.compactions.get(plan).filter(|task| !task.state.has_ended()) else {
            return;
        };
        let analysis = meta.analyze_tasks.get(task.analyze_task_id);
        match task.state {
            _ if chance(3) || task.retry_times > 2 => give_up(&world, plan).await,
            _ if analysis.is_some_and(|analysis| !analysis.state.has_ended()) => {
                jobs::analyze(&world, task.analyze_task_id).await
            }
            State::Pipelining | State::Analyzing => hand_out(&world, plan).await,
            // Its worker was refused, is lost, or has taken too long.
            State::Executing => {
                let ids = task.pre_allocated_segment_ids.as_ref().expect("planning reserves ids");
                let result = world.meta().requeue_compaction(plan, Attempt(ids.begin)).await;
                world.tally(Event::CompactionRequeued, plan, result);
            }
            _ => publish(&world, &meta, task).await,
        }
    }
}

async fn give_up(world: &World, plan: PlanId) {
    let result = match chance(50) {
        true => world.meta().fail_compaction(plan, "its worker failed").await,
        false => world.meta().time_out_compaction(plan).await,
    };
    world.tally(Event::CompactionFailed, plan, result);
}

async fn hand_out(world: &Rc<World>, plan: PlanId) {
    let assignment = match world.meta().assign_compaction(plan, NodeId(fastrand::i64(1..))).await {
        Ok(assignment) => assignment,
        Err(error) => return world.refused(format_args!("assign {plan}"), &error),
    };
    world.recorder.note(format_args!("assigned {plan}, attempt {}", assignment.attempt));
    let (working, done) = oneshot::channel::<()>();
    world.spawn(|world| async move {
        worker::run(&world, assignment).await;
        drop(working);
    });
    // A slow worker goes on after it has been given up on.
    tokio::select! {
        biased;
        _ = done => {}
        () = pause(4000..6000) => {}
    }
}

/// Sorts a clustering's outputs, and tries to swap them in.
async fn publish(world: &World, meta: &MetaSnapshot, task: &CompactionTask) {
    for output in task.tmp_segments.iter().filter_map(|id| meta.segments.get(*id)) {
        let is_free = meta.compactions.by_input(output.id()).next().is_none();
        if output.state().is_healthy() && !output.is_sorted() && is_free {
            start(world, Kind::Sort, &[output.id()]).await;
        }
    }
    pause(0..1500).await;
    world
        .bucket
        .write(stats_file(task.collection_id, task.partition_id, &task.channel, task.plan_id), &[]);
    let result = world.meta().publish_clustering(task.plan_id).await;
    world.tally(Event::ClusteringPublished, task.plan_id, result);
}

pub(crate) fn stats_file(
    collection: CollectionId,
    partition: PartitionId,
    channel: &Channel,
    version: PlanId,
) -> String {
    format!("part_stats/{collection}/{partition}/{channel}/{version}")
}
