//! What is served, and where readers resume.

use segmeta_coordinator::{Garbage, Keep};
use segmeta_model::{CompactionType, PartitionId, SegmentId, SegmentInfo};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::common::World;
use crate::support::{BIG, HOUR, ids};

on_each_backend!(
    f3_parents_are_served_until_every_output_is_indexed,
    parents_never_return_once_a_descendant_has_deletes,
    falling_back_takes_along_all_that_shares_rows,
    torn_compactions_serve_each_row_once,
    cycles_end_and_are_kept,
    resume_positions_and_replay_exclusions,
    a_view_of_some_partitions_leaves_out_the_others,
    e3_a_deep_lineage_is_not_served_and_goes_parents_first,
);

async fn f3_parents_are_served_until_every_output_is_indexed(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    world.create_index(&shard).await;
    let inputs = [world.flush(&shard, 2 * BIG).await, world.flush(&shard, BIG).await];
    let outputs = world.mix(&inputs, &[BIG; 3]).await;
    world.build_index_of(&outputs[..2], &shard).await;
    world.checkpoint(&shard).await;
    world.clock.advance(4 * HOUR);
    assert_eq!(world.served(&shard), inputs);
    assert_eq!(world.kept(Garbage::Segment(inputs[0])), Some(Keep::ChildNotIndexed));
    world.build_index_of(&outputs[2..], &shard).await;
    assert_eq!(world.served(&shard), outputs);
    assert_eq!(world.collect().await.records, 2);
}

async fn parents_never_return_once_a_descendant_has_deletes(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    world.create_index(&shard).await;
    let input = world.flush(&shard, 2 * BIG).await;
    let middle = world.mix(&[input], &[2 * BIG]).await;
    let deletes = world.delete(&shard, 1).await;
    assert_eq!(world.served(&shard), [input]);
    let work = world.assign(CompactionType::LevelZero, &[deletes]).await;
    world.meta.complete_level_zero(work.applied(world.targets(&work).await)).await.unwrap();
    assert_eq!(world.served(&shard), middle);
    world.mix(&middle, &[BIG]).await;
    assert_eq!(world.served(&shard), middle);
}

async fn falling_back_takes_along_all_that_shares_rows(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    world.create_index(&shard).await;
    let inputs = [world.flush(&shard, 2 * BIG).await, world.flush(&shard, BIG).await];
    let halves = world.mix(&inputs[..1], &[BIG, BIG]).await;
    let merged = world.mix(&[halves[1], inputs[1]], &[2 * BIG]).await;
    world.build_index_of(&merged, &shard).await;
    assert_eq!(world.served(&shard), inputs);
}

async fn torn_compactions_serve_each_row_once(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let torn = [
        // No input was retired.
        shard.flushed(1, &[]),
        shard.flushed(2, &[]),
        shard.flushed(3, &[1, 2]),
        // One was.
        shard.dropped(11, &[]),
        shard.flushed(12, &[]),
        shard.flushed(13, &[11, 12]),
        // That one has been collected, so the output is the only whole copy.
        shard.flushed(22, &[]),
        shard.flushed(23, &[21, 22]),
        // The input of a sort still waits.
        SegmentInfo { is_invisible: true, ..shard.flushed(31, &[]) },
        shard.flushed(32, &[31]),
    ];
    let world = world.with_segments(torn).await;
    let view = world.meta.snapshot().recovery_view(&shard.channel).unwrap();
    assert_eq!(ids(&view.flushed), [1, 2, 11, 12, 23, 32].map(SegmentId));
    assert_eq!(view.growing, []);
}

async fn cycles_end_and_are_kept(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    world.create_index(&shard).await;
    let cycles = [
        shard.flushed(1, &[1]),
        shard.dropped(2, &[3]),
        shard.flushed(3, &[2]),
        shard.dropped(4, &[5]),
        shard.dropped(5, &[4]),
    ];
    let world = world.with_segments(cycles).await;
    assert_eq!(world.served(&shard), [1, 3].map(SegmentId));
    let plan = world.meta.plan_garbage();
    assert_eq!((plan.due.len(), plan.kept.len()), (0, 3));
}

async fn resume_positions_and_replay_exclusions(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let resume = || world.meta.snapshot().resume_position(&shard.channel);
    let excluded = || -> Vec<_> {
        world
            .meta
            .snapshot()
            .replay_exclusions(&shard.channel)
            .map(|segment| segment.id())
            .collect()
    };
    let early = world.flush(&shard, 10).await;
    let between = world.position(&shard).await;
    let late = world.flush(&shard, 10).await;
    assert_eq!(resume(), world.info(early).start_position);
    world.meta.advance_checkpoints(vec![between.clone()]).await.unwrap();
    assert_eq!(resume(), Some(between));
    world.mix(&[early, late], &[20]).await;
    assert_eq!(excluded(), [late]);
    world.clock.advance(4 * HOUR);
    assert_eq!(world.kept(Garbage::Segment(late)), Some(Keep::AheadOfCheckpoint));

    let deletes = world.delete(&shard, 1).await;
    assert_eq!(excluded(), []);
    let view = world.meta.snapshot().recovery_view(&shard.channel).unwrap();
    assert_eq!(view.delete_checkpoint, world.info(deletes).start_position.map(|at| at.timestamp));
    world.meta.drop_channel(&shard.channel).await.unwrap();
    assert_eq!(resume(), None);
    assert_fails!(world.meta.snapshot().recovery_view(&"unknown".into()), NotFound);
}

async fn a_view_of_some_partitions_leaves_out_the_others(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let rows = world.flush(&shard, 10).await;
    let mut report = world.delete_report(&shard, 1).await;
    report.partition = PartitionId::ALL;
    world.meta.report_deletes(report.clone()).await.unwrap();
    for (partition, expected) in [(shard.partition, vec![rows]), (PartitionId(1), vec![])] {
        let view = world.meta.snapshot().recovery_view_of(&shard.channel, &[partition]).unwrap();
        assert_eq!((ids(&view.flushed), ids(&view.level_zero)), (expected, vec![report.segment]));
    }
}

async fn e3_a_deep_lineage_is_not_served_and_goes_parents_first(site: Site) {
    const DEPTH: i64 = 5000;
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    world.create_index(&shard).await;
    // Every other one is a clustering's unsorted output, and ids run against the lineage.
    let chain = (2..=DEPTH + 1).map(|id| SegmentInfo {
        is_invisible: id % 2 == 1,
        created_by_compaction: true,
        ..shard.dropped(id, &[id + 1])
    });
    let world = world.with_segments(chain.chain([shard.flushed(1, &[2])])).await;
    assert_eq!(world.meta.plan_garbage().kept.len(), DEPTH as usize);
    world.build_indexes(&shard).await;
    assert_eq!(world.served(&shard), [SegmentId(1)]);
    let due: Vec<_> = (2..=DEPTH + 1).rev().map(|id| Garbage::Segment(SegmentId(id))).collect();
    assert_eq!(world.meta.plan_garbage().due, due);
    assert_eq!(world.collect().await.records, due.len());
    assert_eq!(world.meta.snapshot().segments.len(), 1);
}
