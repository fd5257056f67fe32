//! Clusterings, from the analysis to the publication.

use segmeta_partition_stats::StatsGroup;

use crate::prelude::*;

on_each_backend!(
    sorted_outputs_are_published_once_indexed,
    s3_unsorted_outputs_are_sorted_and_keep_their_level,
    f2_f4_a_failure_at_any_stage_leaves_the_earlier_clustering,
    a_lost_sorted_output_prevents_publication,
    a_failed_analysis_ends_its_clustering,
    deletes_reach_inputs_and_drafts_alike
);

async fn start(world: &World, inputs: &[SegmentId]) -> PlanId {
    let task = world.meta.plan_compaction(Kind::Clustering, inputs).await.unwrap();
    world.twice(async |meta| meta.start_compaction(&task, None).await).await;
    refused!(world.assign_compaction(task.plan_id, NODE), NotReady);
    task.plan_id
}

async fn analyze(world: &World, plan: PlanId) -> Assignment {
    let id = world.task(plan).analyze_task_id;
    let attempt = world.twice(async |meta| meta.assign_analysis(id, NODE).await).await;
    refused!(world.assign_compaction(plan, NODE), NotReady);
    world.twice(async |meta| meta.finish_analysis(id, attempt, "centroids").await).await;
    world.twice(async |meta| meta.assign_compaction(plan, NODE).await).await
}

async fn complete(
    world: &World,
    work: &Assignment,
    rows: &[i64],
    is_sorted: bool,
) -> RewriteResult {
    let mut result = work.rewritten(world.outputs(work, rows).await);
    result.outputs.iter_mut().for_each(|output| output.is_sorted = is_sorted);
    world.twice(async |meta| meta.complete_compaction(result.clone()).await).await;
    result
}

/// Clusters a new segment into one output, and returns the plan, the input and the output.
async fn draft(world: &World, shard: &Shard, is_sorted: bool) -> (PlanId, SegmentId, SegmentId) {
    let input = world.flush(shard, 5).await;
    let plan = start(world, &[input]).await;
    (plan, input, complete(world, &analyze(world, plan).await, &[5], is_sorted).await.outputs[0].id)
}

fn current(world: &World, shard: &Shard) -> PlanId {
    let group = StatsGroup::new(shard.collection, shard.partition, shard.channel.clone());
    world.meta.snapshot().partition_stats.current_version(&group).unwrap_or_default()
}

async fn sorted_outputs_are_published_once_indexed(site: Site) {
    let (world, shard) = open_shard(&site).await;
    world.create_index(&shard).await;
    let plan = start(&world, &[world.flush(&shard, 2000).await]).await;
    refused!(world.publish_clustering(plan), IllegalTransition);
    let work = analyze(&world, plan).await;
    assert_eq!(work.task.analyze_version, Attempt(1));
    let result = complete(&world, &work, &[2000, 0], true).await;
    refused!(world.publish_clustering(plan), NotReady);
    world.build_indexes(&shard).await;
    let world = world.reopen().await;
    world.twice(async |meta| meta.publish_clustering(plan).await).await;
    let output = world.info(result.outputs[0].id);
    assert_eq!((world.live(&shard), current(&world, &shard)), (vec![output.id], plan));
    assert_eq!((output.is_invisible, output.partition_stats_version), (false, plan));
    world.without_writes(world.meta.complete_compaction(result)).await.unwrap();
}

async fn s3_unsorted_outputs_are_sorted_and_keep_their_level(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (plan, _, unsorted) = draft(&world, &shard, false).await;
    refused!(world.publish_clustering(plan), NotReady);
    let mix = world.meta.plan_compaction(Kind::Mix, &[unsorted]).await.unwrap();
    refused!(world.start_compaction(&mix, None), Conflict);
    let sort = world.assign(Kind::Sort, &[unsorted]).await;
    let output = Output { storage_version: 2, ..world.outputs(&sort, &[5]).await.remove(0) };
    world.meta.complete_compaction(sort.rewritten(vec![output.clone()])).await.unwrap();
    let info = world.info(output.id);
    assert_eq!((info.level, info.storage_version, info.is_invisible), (SegmentLevel::L2, 2, true));
    world.twice(async |meta| meta.publish_clustering(plan).await).await;
    assert_eq!(
        (world.live(&shard), world.task(plan).result_segments),
        (vec![info.id], vec![info.id])
    );
}

async fn f2_f4_a_failure_at_any_stage_leaves_the_earlier_clustering(site: Site) {
    let (mut world, shard) = open_shard(&site).await;
    assert_eq!(current(&world, &shard), PlanId(0));
    let (first, _, input) = draft(&world, &shard, true).await;
    world.meta.publish_clustering(first).await.unwrap();
    let before = world.info(input);
    for stage in ["analyzing", "executing", "indexing", "unsorted", "sorting", "sorted"] {
        let plan = start(&world, &[input]).await;
        if stage != "analyzing" {
            let work = analyze(&world, plan).await;
            if stage != "executing" {
                let output =
                    [complete(&world, &work, &[5], stage == "indexing").await.outputs[0].id];
                match stage {
                    "sorting" => drop(world.assign(Kind::Sort, &output).await),
                    "sorted" => drop(world.rewrite(Kind::Sort, &output, &[5]).await),
                    _ => {}
                }
            }
        }
        world = world.reopen().await;
        assert!(world.is_claimed(input), "{stage}");
        world.twice(async |meta| meta.fail_compaction(plan, stage).await).await;
        world = world.reopen().await;
        let meta = world.meta.snapshot();
        assert_eq!((world.live(&shard), current(&world, &shard)), (vec![input], first), "{stage}");
        assert_eq!(world.info(input), before);
        assert_eq!(meta.compactions.unfinished().count(), 0);
        assert!(meta.analyze_tasks.iter().all(|task| task.state.has_ended()));
    }
}

async fn a_lost_sorted_output_prevents_publication(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (plan, input, unsorted) = draft(&world, &shard, false).await;
    let sorted = world.rewrite(Kind::Sort, &[unsorted], &[5]).await;
    world.meta.segments().commit(|segments| segments.drop_segments(&sorted)).await.unwrap();
    refused!(world.publish_clustering(plan), Conflict);
    assert_eq!(world.live(&shard), [input]);
}

async fn deletes_reach_inputs_and_drafts_alike(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (_, input, output) = draft(&world, &shard, true).await;
    let work = world.assign(Kind::LevelZero, &[world.delete(&shard, 1).await]).await;
    for segment in [input, output] {
        let (logs, position) = (Logs::deltas([log(LogId(1), 1)]), world.position(&shard).await);
        refused!(
            world.report_flush(FlushReport {
                segment,
                rows: 5,
                logs,
                position,
                ..FlushReport::default()
            }),
            Conflict
        );
        refused!(
            world.complete_level_zero(work.applied(vec![Target { segment, ..Target::default() }])),
            Conflict
        );
    }
    world.meta.complete_level_zero(work.applied(world.targets(&work).await)).await.unwrap();
    assert!([input, output].iter().all(|id| world.info(*id).deltalogs.len() == 1));
}

async fn a_failed_analysis_ends_its_clustering(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let input = world.flush(&shard, 5).await;
    let plan = start(&world, &[input]).await;
    let id = world.task(plan).analyze_task_id;
    let lost = world.meta.assign_analysis(id, NODE).await.unwrap();
    refused!(world.assign_analysis(id, NodeId(8)), Conflict);
    world.twice(async |meta| meta.requeue_analysis(id, lost).await).await;
    let attempt = world.meta.assign_analysis(id, NodeId(8)).await.unwrap();
    refused!(world.fail_analysis(id, lost, "late"), StaleAttempt);
    assert!(world.is_claimed(input));

    world.twice(async |meta| meta.fail_analysis(id, attempt, "no memory").await).await;
    let world = world.reopen().await;
    let task = world.task(plan);
    assert_eq!((task.state, task.fail_reason.as_str()), (State::Failed, "no memory"));
    assert!(!world.is_claimed(input));
}
