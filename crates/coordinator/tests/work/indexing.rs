//! Index work and progress.

use futures::future::join_all;
use segmeta_index::{BuildOutput, IndexMeta};

use crate::prelude::*;

on_each_backend!(
    c4_concurrent_callers_create_one_index,
    builds_are_scheduled_once_and_counted,
    each_index_has_its_own_progress,
    only_the_named_segments_get_builds,
    a_replaced_worker_cannot_end_a_build,
    a_failed_build_runs_again_only_on_request,
    progress_matches_what_milvus_reported
);

async fn c4_concurrent_callers_create_one_index(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let ids = join_all((0..16).map(|_| world.create_index(&shard))).await;
    assert_eq!(ids, [world.without_writes(world.create_index(&shard)).await; 16]);
    let on = |field_id| IndexInfo { field_id, ..shard.index_request() };
    refused!(world.create_index(on(KEY)), Conflict);
    refused!(world.create_index(on(FieldId(999))), NotFound);
    refused!(world.create_index(IndexInfo::default()), NotFound);
    refused!(world.schedule_builds(CollectionId(1)), NotFound);

    world.flush(&shard, 1).await;
    let id = world.build_indexes(&shard).await[0];
    let build = world.meta.snapshot().indexes.build(id).unwrap().clone();
    let reused = SegmentIndex { segment_id: world.flush(&shard, 1).await, ..build };
    assert_fails!(
        world.meta.store().commit(|tx| tx.edit::<IndexMeta>()?.add_build(reused)).await,
        Conflict
    );
}

async fn each_index_has_its_own_progress(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let first = world.create_index(&shard).await;
    world.flush(&shard, 10).await;
    world.build_indexes(&shard).await;
    let on_key = IndexInfo { field_id: KEY, index_name: "key".into(), ..shard.index_request() };
    let second = world.meta.create_index(on_key).await.unwrap();
    let segment = world.flush(&shard, 5).await;
    world.meta.schedule_builds_for(&[segment]).await.unwrap();
    let build = world.meta.snapshot().indexes.current_build(segment, second).unwrap().build_id;
    world.finish_build(build).await;
    let all = world.meta.snapshot().index_progress_by_collection(shard.collection);
    let rows = Vec::from_iter(all.iter().map(|(id, it)| (*id, it.indexed_rows, it.pending_rows)));
    assert_eq!(rows, [(first, 10, 5), (second, 5, 10)]);
}

async fn builds_are_scheduled_once_and_counted(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let index = world.create_index(&shard).await;
    world.flush(&shard, 10).await;
    world.flush(&shard, 10).await;
    world.grow(&shard).await;
    world.delete(&shard, 1).await;
    let racers = join_all((0..4).map(|_| world.meta.schedule_builds(shard.collection))).await;
    let builds: Vec<_> = racers.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(builds.len(), 2);
    let progress = || {
        let progress = world.meta.snapshot().index_progress(index).unwrap();
        (progress.state, progress.total_rows, progress.indexed_rows, progress.pending_rows)
    };
    world.finish_build(builds[0]).await;
    assert_eq!(progress(), (IndexState::InProgress, 20, 10, 10));
    world.meta.fail_build(builds[1], Attempt(0), "no memory").await.unwrap();
    assert_eq!(progress(), (IndexState::Failed, 20, 10, 0));

    let report = world.final_report(&shard, world.grow(&shard).await, 5).await;
    world
        .meta
        .report_flush(FlushReport { stage: FlushStage::FinalUnsorted, ..report.clone() })
        .await
        .unwrap();
    assert_eq!(world.without_writes(world.build_indexes(&shard)).await, []);
    world.rewrite(Kind::Sort, &[report.segment], &[5]).await;
    assert_eq!(world.build_indexes(&shard).await.len(), 1);
}

async fn only_the_named_segments_get_builds(site: Site) {
    let (world, shard) = open_shard(&site).await;
    world.create_index(&shard).await;
    let (named, other) = (world.flush(&shard, 10).await, world.flush(&shard, 10).await);
    let asked = [named, named, world.grow(&shard).await, SegmentId(1)];
    let built = |builds: Vec<BuildId>| {
        let meta = world.meta.snapshot();
        Vec::from_iter(builds.into_iter().map(|id| meta.indexes.build(id).unwrap().segment_id))
    };
    assert_eq!(built(world.meta.schedule_builds_for(&asked).await.unwrap()), [named]);
    assert_eq!(world.without_writes(world.meta.schedule_builds_for(&asked)).await.unwrap(), []);
    assert_eq!(built(world.meta.schedule_builds(shard.collection).await.unwrap()), [other]);
}

async fn a_replaced_worker_cannot_end_a_build(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let index = world.create_index(&shard).await;
    world.flush(&shard, 10).await;
    let id = world.meta.schedule_builds(shard.collection).await.unwrap()[0];
    refused!(world.assign_build(BuildId(1), NODE), NotFound);
    refused!(world.assign_build(id, NodeId(0)), Invalid);
    let lost = world.twice(async |meta| meta.assign_build(id, NODE).await).await;
    refused!(world.assign_build(id, NodeId(8)), Conflict);
    world.twice(async |meta| meta.requeue_build(id, lost).await).await;
    let attempt = world.meta.assign_build(id, NodeId(8)).await.unwrap();
    refused!(world.finish_build(id, lost, BuildOutput::default()), StaleAttempt);
    refused!(world.fail_build(id, lost, "late"), StaleAttempt);
    world.twice(async |meta| meta.finish_build(id, attempt, BuildOutput::default()).await).await;
    refused!(world.assign_build(id, NODE), IllegalTransition);
    assert_eq!(
        world.reopen().await.meta.snapshot().index_progress(index).unwrap().indexed_rows,
        10
    );
}

async fn a_failed_build_runs_again_only_on_request(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (index, collection) = (world.create_index(&shard).await, shard.collection);
    world.flush(&shard, 10).await;
    world.flush(&shard, 10).await;
    let builds = world.meta.schedule_builds(collection).await.unwrap();
    world.finish_build(builds[0]).await;
    let attempt = world.meta.assign_build(builds[1], NODE).await.unwrap();
    world.twice(async |meta| meta.fail_build(builds[1], attempt, "no memory").await).await;
    assert_eq!(world.without_writes(world.meta.schedule_builds(collection)).await.unwrap(), []);
    refused!(world.retry_failed_builds(CollectionId(1)), NotFound);

    let racers = join_all((0..4).map(|_| world.meta.retry_failed_builds(collection))).await;
    let retried: Vec<_> = racers.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(retried.len(), 1);
    assert_eq!(world.without_writes(world.meta.retry_failed_builds(collection)).await.unwrap(), []);
    world.finish_build(retried[0]).await;
    let world = world.reopen().await;
    let progress = world.meta.snapshot().index_progress(index).unwrap();
    assert_eq!((progress.state, progress.indexed_rows), (IndexState::Finished, 20));
    assert_eq!(world.meta.plan_garbage().due, [Garbage::Build(builds[1])]);
}

async fn progress_matches_what_milvus_reported(site: Site) {
    let meta = open_fixture(&site, Fixture::MILVUS_2_3).await.meta.snapshot();
    let expected = Fixture::MILVUS_2_3.json("expected.json");
    let mut compared = 0;
    for collection in expected["collections"].as_array().unwrap() {
        assert_eq!(
            meta.missing_builds(CollectionId(collection["id"].as_i64().unwrap())).count(),
            0
        );
        for index in collection["indexes"].as_array().unwrap() {
            let ours = meta.index_progress(IndexId(index["indexID"].as_i64().unwrap())).unwrap();
            let theirs = ["total_rows", "indexed_rows", "pending_index_rows"]
                .map(|name| index[name].as_i64().unwrap());
            assert_eq!([ours.total_rows, ours.indexed_rows, ours.pending_rows], theirs);
            assert_eq!(index["state"], ours.state.to_string());
            compared += 1;
        }
    }
    assert!(compared > 2);
}
