//! Which records go, which stay, and why.

use std::assert_matches;

use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_coordinator::{Config, Garbage, GarbageError, Keep, Meta};
use segmeta_kv::{KeyRange, KvExt, Write};
use segmeta_model::{
    Channel, CollectionId, CompactionType, PartitionStatsInfo, PlanId, SegmentId, SegmentInfo,
    StatsSubJob, StatsTask, keys,
};
use segmeta_partition_stats::{PartitionStatsMeta, StatsGroup};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::DEFAULT_ROOT;
use segmeta_testkit::{Site, on_each_backend};

use crate::common::{Shard, World};
use crate::support::{BIG, HOUR, raw};

on_each_backend!(
    g2_dropped_collections_leave_nothing,
    g3_every_route_waits_out_the_grace_period,
    g4_a_stale_plan_is_checked_again,
    g4_an_incomplete_load_offers_nothing,
    a_segment_goes_only_with_or_after_its_parents,
    doubtful_segments_stay,
    orphan_logs_of_a_live_collection_leave_their_files,
    a_dropped_index_goes_with_its_builds,
    old_stats_and_dangling_pointers_go,
    stray_channels_go_once_dropped,
    a_failure_under_milvus_is_rolled_back,
);

async fn stored_keys(world: &World, prefix: &str) -> Vec<String> {
    let stored = world.kv.read(KeyRange::prefix(format!("{DEFAULT_ROOT}/{prefix}"))).await.unwrap();
    stored.into_keys().map(|key| String::from_utf8(key).unwrap()).collect()
}

async fn delete_keys(world: World, prefix: &str) -> World {
    let keys = stored_keys(&world, prefix).await.into_iter();
    world.with_keys(keys.map(|key| Write { key: key.into(), value: None }).collect()).await
}

async fn add_stats_task(world: &World, shard: &Shard, segment_id: SegmentId) {
    let task = StatsTask {
        task_id: world.meta.allocate_id().await.unwrap(),
        collection_id: shard.collection,
        partition_id: shard.partition,
        insert_channel: shard.channel.clone(),
        segment_id,
        target_segment_id: world.meta.allocate_id().await.unwrap(),
        sub_job_type: StatsSubJob::Sort,
        ..StatsTask::default()
    };
    world.meta.store().commit(|tx| tx.edit::<StatsTaskMeta>()?.add(task)).await.unwrap();
}

async fn g2_dropped_collections_leave_nothing(site: Site) {
    let mut config = Config::default();
    config.garbage.batch = 3;
    let world = World::open_with(&site, config).await;
    let empty = world.create_collection("empty").await;
    world.meta.drop_collection(empty.collection).await.unwrap();
    for _ in 0..4 {
        let shard = world.create_collection("books").await;
        world.create_index(&shard).await;
        let inputs = [world.flush(&shard, BIG).await, world.flush(&shard, BIG).await];
        world.build_indexes(&shard).await;
        let outputs = world.mix(&inputs, &[BIG, BIG]).await;
        world.delete(&shard, 1).await;
        add_stats_task(&world, &shard, world.flush(&shard, BIG).await).await;
        let task = world.meta.plan_compaction(CompactionType::Clustering, &outputs).await.unwrap();
        world.meta.start_compaction(&task, None).await.unwrap();
        let analysis = task.analyze_task_id;
        let attempt =
            world.meta.store().commit(|tx| tx.edit::<AnalyzeMeta>()?.job(analysis).next_attempt());
        world.put(&format!("analyze_stats/{analysis}/{}/centroids", attempt.await.unwrap())).await;
        let Shard { collection, partition, channel } = &shard;
        world.put(&format!("part_stats/{collection}/{partition}/{channel}/{}", task.plan_id)).await;
        world.meta.drop_collection(*collection).await.unwrap();
        assert_eq!(world.kept(Garbage::Collection(*collection)), Some(Keep::NotEmpty));
    }
    world.clock.advance(25 * HOUR);
    world.collect().await;
    assert_eq!(world.files().await, [].into());
    assert_eq!(stored_keys(&world, "meta/").await, ["by-dev/meta/root-coord/database/db-info/1"]);
    assert_eq!(stored_keys(&world, "segmeta/garbage/trash/").await, [""; 0]);
    world.reopen().await;
}

async fn g3_every_route_waits_out_the_grace_period(site: Site) {
    let world = World::open(&site).await;
    let mut dropped = Vec::new();
    for route in ["mix", "segment", "level_zero", "channel", "partition", "collection"] {
        let mut shard = world.create_collection(route).await;
        shard.partition = world.meta.allocate_id().await.unwrap();
        world.meta.create_partition(shard.collection, shard.partition, "extra").await.unwrap();
        let mut id = world.flush(&shard, BIG).await;
        world.checkpoint(&shard).await;
        match route {
            "mix" => drop(world.mix(&[id], &[BIG]).await),
            "segment" => world.meta.segments().commit(|tx| tx.drop_segments(&[id])).await.unwrap(),
            "level_zero" => {
                id = world.delete(&shard, 1).await;
                let work = world.assign(CompactionType::LevelZero, &[id]).await;
                let result = work.applied(world.targets(&work).await);
                world.meta.complete_level_zero(result).await.unwrap();
            }
            "channel" => world.meta.drop_channel(&shard.channel).await.unwrap(),
            "partition" => {
                world.meta.drop_partition(shard.collection, shard.partition).await.unwrap()
            }
            _ => world.meta.drop_collection(shard.collection).await.unwrap(),
        }
        dropped.push(id);
    }
    world.clock.advance(3 * HOUR - HOUR / 3600);
    for &id in &dropped {
        assert_eq!(world.kept(Garbage::Segment(id)), Some(Keep::TooRecent));
    }
    assert_eq!(world.collect().await.records, 0);
    world.clock.advance(HOUR / 3600);
    // The partition and the collection go too.
    assert_eq!(world.collect().await.records, dropped.len() + 2);
    world.assert_only_listed_logs_remain().await;
}

async fn g4_a_stale_plan_is_checked_again(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let input = world.flush(&shard, BIG).await;
    let outputs = world.mix(&[input], &[BIG]).await;
    world.checkpoint(&shard).await;
    world.clock.advance(4 * HOUR);
    let mut due = world.meta.plan_garbage().due;
    assert_eq!(due, [Garbage::Segment(input)]);

    world.create_index(&shard).await;
    let build = world.meta.schedule_builds(shard.collection).await.unwrap()[0];
    due.extend([
        Garbage::Build(build),
        Garbage::Segment(outputs[0]),
        Garbage::Collection(shard.collection),
    ]);
    assert_eq!(world.without_writes(world.meta.remove_garbage(&due)).await.unwrap(), 0);
    world.finish_build(build).await;
    assert_eq!(world.meta.remove_garbage(&due).await.unwrap(), 1);
    assert_eq!(world.without_writes(world.meta.remove_garbage(&due)).await.unwrap(), 0);
}

async fn g4_an_incomplete_load_offers_nothing(site: Site) {
    let world = World::open(&site).await;
    world.make_garbage("books").await;
    let broken = raw(format!("{}1/2/3", keys::SEGMENT), [0xff]);
    world.kv.write_non_atomically(vec![broken]).await.unwrap();
    let builder = Meta::builder().clock(world.clock.clone()).tolerant();
    let store = builder.open_read_only(world.kv.clone()).await.unwrap();
    let reader = Meta::new(store, Config::default()).unwrap();
    let plan = reader.plan_garbage();
    assert_eq!(plan.due, []);
    assert_eq!(plan.kept.iter().map(|(_, why)| *why).collect::<Vec<_>>(), [Keep::Incomplete; 3]);
    assert_matches!(reader.plan_sweep(&*world.objects).await, Err(GarbageError::Incomplete));
}

async fn a_segment_goes_only_with_or_after_its_parents(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    world.create_index(&shard).await;
    let draft = |info| SegmentInfo { is_invisible: true, created_by_compaction: true, ..info };
    let dropped_at = world.meta.store().now();
    let lineage = [
        SegmentInfo { dropped_at, ..shard.dropped(1, &[]) },
        shard.dropped(2, &[1]),
        shard.flushed(3, &[2]),
        // A draft that led nowhere need not wait for its live parent, but its own copy waits for it.
        draft(SegmentInfo { dropped_at, ..shard.dropped(4, &[3]) }),
        draft(shard.dropped(5, &[4])),
    ];
    let world = world.with_segments(lineage).await;
    world.build_indexes(&shard).await;
    for id in [2, 5] {
        assert_eq!(world.kept(Garbage::Segment(SegmentId(id))), Some(Keep::ParentRemains));
    }
    world.clock.advance(4 * HOUR);
    assert_eq!(world.meta.remove_garbage(&[Garbage::Segment(SegmentId(2))]).await.unwrap(), 0);
    assert_eq!(world.collect().await.records, 4);
}

async fn doubtful_segments_stay(site: Site) {
    let world = World::open(&site).await;
    let (shard, pinned) = (world.create_collection("a").await, world.create_collection("b").await);
    let unknown = Shard { collection: CollectionId(9), channel: "other".into(), ..shard.clone() };
    add_stats_task(&world, &shard, SegmentId(4)).await;
    let segments = [
        unknown.dropped(1, &[]),
        SegmentInfo { manifest_path: "{}".into(), ..shard.dropped(2, &[]) },
        pinned.dropped(3, &[]),
        shard.dropped(4, &[]),
    ];
    let pin = raw(format!("meta/datacoord-meta/snapshot/{}/1", pinned.collection), "pin");
    let world = world.with_segments(segments).await.with_keys(vec![pin]).await;
    for (id, why) in
        (1..).zip([Keep::UnknownCollection, Keep::UnknownFiles, Keep::Pinned, Keep::InUse])
    {
        assert_eq!(world.kept(Garbage::Segment(SegmentId(id))), Some(why));
    }
    assert_eq!(world.collect().await.records, 0);
}

async fn orphan_logs_of_a_live_collection_leave_their_files(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let id = world.flush(&shard, 10).await;
    let world = delete_keys(world, keys::SEGMENT).await;
    assert_eq!(world.meta.plan_garbage().due, [Garbage::OrphanLogs(shard.key(id))]);
    assert_eq!(world.collect().await.files, 0);
    assert_eq!(stored_keys(&world, keys::INSERT_LOG).await, [""; 0]);

    world.flush(&shard, 10).await;
    let world = delete_keys(world, keys::SEGMENT).await;
    world.meta.drop_collection(shard.collection).await.unwrap();
    assert_eq!(world.collect().await.files, 2);
}

async fn a_dropped_index_goes_with_its_builds(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let index = world.create_index(&shard).await;
    world.flush(&shard, BIG).await;
    let builds = world.build_indexes(&shard).await;
    world.meta.drop_index(index).await.unwrap();
    assert_eq!(world.meta.plan_garbage().due, [Garbage::Build(builds[0]), Garbage::Index(index)]);
    assert_eq!(world.collect().await.files, 1);
    world.assert_only_listed_logs_remain().await;
}

async fn old_stats_and_dangling_pointers_go(site: Site) {
    let world = World::open(&site).await;
    let Shard { collection, partition, channel } = world.create_collection("books").await;
    let group = StatsGroup::new(collection, partition, channel.clone());
    let store = world.meta.store().handle::<PartitionStatsMeta>().unwrap();
    for version in (1..=4).map(PlanId) {
        let stats = PartitionStatsInfo {
            collection_id: collection,
            partition_id: partition,
            vchannel: channel.clone(),
            version,
            ..Default::default()
        };
        store.commit(|all| all.add(stats)).await.unwrap();
        world.put(&format!("part_stats/{collection}/{partition}/{channel}/{version}")).await;
    }
    store.commit(|all| all.set_current(&group, PlanId(1))).await.unwrap();
    drop(store);
    let old = Garbage::PartitionStats(group.clone().into(), PlanId(2));
    assert_eq!(world.meta.plan_garbage().due, [old]);
    world.collect().await;
    assert_eq!(world.files().await.len(), 3);

    let world = delete_keys(world, keys::PARTITION_STATS).await;
    assert_eq!(world.meta.plan_garbage().due, [Garbage::StatsPointer(group.into())]);
    assert_eq!(world.collect().await.records, 1);
}

async fn stray_channels_go_once_dropped(site: Site) {
    let world = World::open(&site).await;
    let channel = Channel::from("stray");
    world.meta.store().commit(|tx| tx.edit::<ChannelMeta>()?.add(&channel)).await.unwrap();
    assert_eq!(world.kept(Garbage::Channel(channel.clone())), Some(Keep::UnknownCollection));
    world.meta.drop_channel(&channel).await.unwrap();
    assert_eq!(world.collect().await.records, 1);
    assert_eq!(stored_keys(&world, "meta/").await, [""; 0]);
}

async fn a_failure_under_milvus_is_rolled_back(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let input = world.flush(&shard, BIG).await;
    let work = world.assign(CompactionType::Mix, &[input]).await;
    let plan = work.task.plan_id;
    world
        .meta
        .store()
        .commit(|tx| tx.edit::<CompactionTaskMeta>()?.fail(plan, "lost"))
        .await
        .unwrap();
    let world = world.with_segments([shard.flushed(work.ids.start, &[input.0])]).await;
    assert_eq!(world.meta.plan_garbage().due, [Garbage::Rollback(plan)]);
    assert_eq!(world.collect().await.records, 1);
    assert_eq!(world.live(&shard), [input]);
    world.clock.advance(25 * HOUR);
    assert_eq!(world.collect().await.records, 2);
    assert_eq!(world.served(&shard), [input]);
}
