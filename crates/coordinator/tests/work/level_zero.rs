//! Moving deletes into the segments that they apply to.

use crate::prelude::*;

on_each_backend!(
    deletes_reach_only_older_segments,
    an_unexamined_target_refuses_the_result,
    an_unflushed_segment_holds_deletes_back,
    c3_a_manifest_must_be_the_one_built_on,
    deletes_of_unknown_age_reach_every_segment
);

async fn deletes_reach_only_older_segments(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (older, deletes, newer) =
        (world.flush(&shard, 5).await, world.delete(&shard, 1).await, world.flush(&shard, 5).await);
    let work = world.assign(Kind::LevelZero, &[deletes]).await;
    let targets = world.targets(&work).await;
    let stray = Target { segment: newer, ..targets[0].clone() };
    refused!(world.complete_level_zero(work.applied(vec![targets[0].clone(), stray])), Invalid);
    world.twice(async |meta| meta.complete_level_zero(work.applied(targets.clone())).await).await;
    let world = world.reopen().await;
    assert_eq!(world.live(&shard), [older, newer]);
    assert_eq!(world.info(older).deltalogs[0].binlogs, targets[0].deltas);
    assert_eq!(world.info(newer).deltalogs, []);
}

async fn an_unexamined_target_refuses_the_result(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let input = world.flush(&shard, 5).await;
    let work = world.assign(Kind::LevelZero, &[world.delete(&shard, 1).await]).await;
    refused!(world.complete_level_zero(work.applied(Vec::new())), Conflict);
    let output = world.mix(&[input], &[5]).await[0];
    refused!(world.complete_level_zero(work.applied(world.targets(&work).await)), Conflict);
    world.meta.requeue_compaction(work.task.plan_id, work.attempt).await.unwrap();
    let work = world.meta.assign_compaction(work.task.plan_id, NODE).await.unwrap();
    world.meta.complete_level_zero(work.applied(world.targets(&work).await)).await.unwrap();
    assert_eq!(world.info(output).deltalogs.len(), 1);
}

async fn an_unflushed_segment_holds_deletes_back(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let growing = world.grow(&shard).await;
    let (rows, deletes) =
        (world.final_report(&shard, growing, 5).await, world.delete_report(&shard, 1).await);
    world.meta.report_deletes(deletes.clone()).await.unwrap();
    let task = world.meta.plan_compaction(Kind::LevelZero, &[deletes.segment]).await.unwrap();
    refused!(world.start_compaction(&task, None), NotReady);
    world
        .meta
        .report_flush(FlushReport { stage: FlushStage::Partial, ..rows.clone() })
        .await
        .unwrap();
    world.checkpoint(&shard).await;
    refused!(world.start_compaction(&task, None), NotReady);
    world.meta.report_flush(rows).await.unwrap();
    world.grow(&shard).await;
    assert_eq!(world.assign(Kind::LevelZero, &[deletes.segment]).await.targets.len(), 1);
}

async fn c3_a_manifest_must_be_the_one_built_on(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let segment = world.meta.allocate_id().await.unwrap();
    world
        .plant([SegmentInfo {
            state: SegmentState::Flushed,
            num_of_rows: 5,
            manifest_path: "v1".into(),
            stats: Some(Statistics::default()),
            ..shard.growing(segment)
        }])
        .await;
    let first = world.assign(Kind::LevelZero, &[world.delete(&shard, 1).await]).await;
    let second = world.assign(Kind::LevelZero, &[world.delete(&shard, 1).await]).await;
    let sort = world.assign(Kind::Sort, &[segment]).await;
    let step = |base: &str, path: &str| {
        let change =
            ManifestChange { base: base.into(), path: path.into(), ..ManifestChange::default() };
        vec![Target { segment, deltas: Vec::new(), manifest: Some(change) }]
    };
    refused!(world.complete_level_zero(first.applied(world.targets(&first).await)), Invalid);
    world.twice(async |meta| meta.complete_level_zero(first.applied(step("v1", "v2"))).await).await;
    refused!(world.complete_level_zero(second.applied(step("v1", "v3"))), Conflict);
    refused!(world.complete_compaction(sort.rewritten(world.outputs(&sort, &[5]).await)), Conflict);
    assert_eq!(world.reopen().await.info(segment).manifest_path, "v2");
}

async fn deletes_of_unknown_age_reach_every_segment(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let dated = world.delete(&shard, 1).await;
    let (newer, undated) = (world.flush(&shard, 5).await, world.meta.allocate_id().await.unwrap());
    world
        .plant([SegmentInfo {
            state: SegmentState::Flushed,
            level: SegmentLevel::L0,
            ..shard.growing(undated)
        }])
        .await;
    let work = world.assign(Kind::LevelZero, &[dated, undated]).await;
    assert_eq!(work.targets.iter().map(|target| target.id()).collect::<Vec<_>>(), [newer]);
}
