//! Drops, and commits of any size.

use segmeta_kv::{KvExt, Limits, Write};

use crate::prelude::*;

on_each_backend!(
    a_dropped_partition_leaves_the_others_alone,
    a_dropped_partition_cancels_builds_in_unknown_states,
    a_dropped_collection_takes_no_more_work,
    unknown_things_cannot_be_dropped,
    b1_large_changes_succeed
);

async fn a_dropped_partition_leaves_the_others_alone(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let red = Shard { partition: world.meta.allocate_id().await.unwrap(), ..shard.clone() };
    world
        .twice(async |meta| meta.create_partition(red.collection, red.partition, "red").await)
        .await;
    let (kept, doomed) = (world.flush(&shard, 5).await, world.flush(&red, 5).await);
    let plans = [world.assign(Kind::Mix, &[kept]).await, world.assign(Kind::Mix, &[doomed]).await]
        .map(|work| work.task.plan_id);
    world.twice(async |meta| meta.drop_partition(red.collection, red.partition).await).await;
    refused!(world.allocate(&red.channel, red.partition, 1), Conflict);
    world
        .without_writes(world.meta.report_deletes(world.delete_report(&red, 1).await))
        .await
        .unwrap();
    let world = world.reopen().await;
    assert_eq!(world.live(&shard), [kept]);
    assert_eq!(plans.map(|plan| world.task(plan).state), [State::Executing, State::Failed]);
}

async fn a_dropped_partition_cancels_builds_in_unknown_states(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (collection, partition) = (shard.collection, world.meta.allocate_id().await.unwrap());
    world.meta.create_partition(collection, partition, "red").await.unwrap();
    let index_id = world.create_index(&shard).await;
    let build = SegmentIndex {
        collection_id: collection,
        partition_id: partition,
        segment_id: SegmentId(5),
        build_id: BuildId(6),
        index_id,
        state: IndexState(99),
        ..Default::default()
    };
    let key = format!("by-dev/{}{collection}/{partition}/5/6", keys::BUILD);
    world.kv.write_non_atomically(vec![Write::put(key, build.encode())]).await.unwrap();
    let world = world.restart().await;
    world.meta.drop_partition(collection, partition).await.unwrap();
    assert!(world.meta.snapshot().indexes.build(BuildId(6)).unwrap().deleted);
}

async fn a_dropped_collection_takes_no_more_work(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (index, input) = (world.create_index(&shard).await, world.flush(&shard, 5).await);
    let build = world.meta.schedule_builds(shard.collection).await.unwrap()[0];
    let task = world
        .meta
        .plan_compaction(Kind::Clustering, &world.mix(&[input], &[5]).await)
        .await
        .unwrap();
    world.meta.start_compaction(&task, None).await.unwrap();
    world.twice(async |meta| meta.drop_collection(shard.collection).await).await;
    refused!(world.allocate(&shard.channel, shard.partition, 1), Conflict);
    refused!(world.create_index(shard.index_request()), Conflict);
    let world = world.reopen().await;
    let meta = world.meta.snapshot();
    assert_eq!((world.live(&shard), world.task(task.plan_id).state), (vec![], State::Failed));
    assert!(meta.channels.is_dropped(&shard.channel) && meta.indexes.build(build).unwrap().deleted);
    assert_eq!(meta.analyze_tasks.get(task.analyze_task_id).unwrap().state, JobState::Failed);
    assert_fails!(meta.index_progress(index), NotFound);
}

async fn unknown_things_cannot_be_dropped(site: Site) {
    let (world, shard) = open_shard(&site).await;
    refused!(world.drop_channel(&"other".into()), NotFound);
    refused!(world.drop_channel(&"".into()), InvalidChannel);
    refused!(world.drop_partition(shard.collection, PartitionId::ALL), NotFound);
    refused!(world.drop_partition(shard.collection, shard.partition), Invalid);
    refused!(world.drop_collection(CollectionId(1)), NotFound);
    refused!(world.drop_index(IndexId(1)), NotFound);
}

#[tokio::test]
async fn b1_with_the_default_limits_of_etcd() {
    b1_large_changes_succeed(Site::memory_with(Limits { max_writes: 128, max_bytes: 1536 << 10 }))
        .await;
}

async fn b1_large_changes_succeed(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (index, wide) = (world.create_index(&shard).await, world.grow(&shard).await);
    let report = FlushReport {
        logs: insert_logs(LogId(1), 200, 5),
        ..world.final_report(&shard, wide, 5).await
    };
    world.meta.report_flush(report).await.unwrap();
    world.plant_flushed(&shard, 999).await;
    assert_eq!(world.meta.schedule_builds(shard.collection).await.unwrap().len(), 1000);
    world.twice(async |meta| meta.drop_index(index).await).await;
    assert!(world.meta.snapshot().indexes.builds().all(|build| build.deleted));
    world.plant_flushed(&shard, 4000).await;
    world.twice(async |meta| meta.drop_channel(&shard.channel).await).await;
    refused!(world.allocate(&shard.channel, shard.partition, 1), Conflict);
    let world = world.reopen().await;
    assert_eq!(world.meta.snapshot().segments.count_by_state(SegmentState::Dropped), 5000);
    assert_eq!(world.info(wide).binlogs.len(), 200);
}
