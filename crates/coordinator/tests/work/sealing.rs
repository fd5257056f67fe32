//! The seal policies, and what is handed out to be flushed.

use segmeta_segment::Allocation;

use crate::allocation::small;
use crate::prelude::*;

on_each_backend!(
    a_full_segment_is_sealed_and_flushed_once_its_allocations_lapse,
    an_old_segment_is_sealed,
    an_idle_segment_is_sealed_unless_small,
    many_logs_seal_a_segment,
    the_largest_is_sealed_when_a_channel_holds_too_much,
    an_empty_sealed_segment_is_dropped,
    allocations_are_honoured_after_a_restart
);

async fn allocate(world: &World, shard: &Shard) -> Allocation {
    world.meta.allocate(&shard.channel, shard.partition, 5).await.unwrap()[0]
}

async fn tick_after(world: &World, shard: &Shard, seconds: u64, rows: &[(SegmentId, i64)]) -> Tick {
    world.clock.advance(Duration::from_secs(seconds));
    world.meta.tick(&shard.channel, world.clock.now().timestamp(), rows).await.unwrap()
}

async fn report_part(world: &World, shard: &Shard, id: SegmentId, total: i64) {
    let part = world.final_report(shard, id, 1).await;
    world
        .meta
        .report_flush(FlushReport { rows: total, stage: FlushStage::Partial, ..part })
        .await
        .unwrap();
}

async fn a_full_segment_is_sealed_and_flushed_once_its_allocations_lapse(site: Site) {
    let (world, shard) = open_shard_with(&site, small()).await;
    let id = allocate(&world, &shard).await.segment;
    assert_eq!(
        world.without_writes(tick_after(&world, &shard, 0, &[(id, 107)])).await,
        Tick::default()
    );
    let tick = tick_after(&world, &shard, 0, &[(id, 120)]).await;
    assert_eq!((tick.sealed, tick.flushable), (vec![id], vec![]));
    for (seconds, is_due) in [(3, true), (1, false), (1, true)] {
        let tick = world.without_writes(tick_after(&world, &shard, seconds, &[(id, 120)])).await;
        assert_eq!(tick.flushable.contains(&id), is_due);
    }
    assert_ne!(allocate(&world, &shard).await.segment, id);
    refused!(world.tick(&shard.channel, Timestamp(1), &[(id, -1)]), Invalid);
}

async fn an_old_segment_is_sealed(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let id = allocate(&world, &shard).await.segment;
    assert_eq!(tick_after(&world, &shard, 86_400, &[(id, 1)]).await.sealed, []);
    assert_eq!(tick_after(&world, &shard, 3, &[(id, 1)]).await.sealed, [id]);
}

async fn an_idle_segment_is_sealed_unless_small(site: Site) {
    let (world, shard) =
        open_shard_with(&site, IngestPolicy { min_idle_bytes: 400, ..small() }).await;
    let id = allocate(&world, &shard).await.segment;
    for (seconds, rows) in [(0, 9), (601, 9), (0, 11), (600, 11)] {
        assert_eq!(tick_after(&world, &shard, seconds, &[(id, rows)]).await.sealed, []);
    }
    assert_eq!(tick_after(&world, &shard, 1, &[(id, 11)]).await.sealed, [id]);
}

async fn many_logs_seal_a_segment(site: Site) {
    let (world, shard) = open_shard_with(&site, IngestPolicy { max_logs: 3, ..small() }).await;
    let id = allocate(&world, &shard).await.segment;
    for total in 1..=3 {
        report_part(&world, &shard, id, total).await;
        assert_eq!(tick_after(&world, &shard, 0, &[]).await.sealed.contains(&id), total == 3);
    }
}

async fn the_largest_is_sealed_when_a_channel_holds_too_much(site: Site) {
    let (world, shard) =
        open_shard_with(&site, IngestPolicy { max_growing_bytes: 24, ..small() }).await;
    let (large, little) = (world.grow(&shard).await, world.grow(&shard).await);
    for (id, total, sealed) in [(large, 1, vec![]), (large, 2, vec![]), (little, 1, vec![large])] {
        report_part(&world, &shard, id, total).await;
        assert_eq!(tick_after(&world, &shard, 0, &[]).await.sealed, sealed);
    }
}

async fn an_empty_sealed_segment_is_dropped(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let id = allocate(&world, &shard).await.segment;
    assert_eq!(world.twice(async |meta| meta.seal_collection(shard.collection).await).await, [id]);
    assert_eq!(tick_after(&world, &shard, 1, &[]).await.dropped, []);
    assert_eq!(tick_after(&world, &shard, 2, &[]).await.dropped, [id]);

    // A worker that failed to count its rows must not be told that they are stored.
    let insert = vec![FieldBinlog::new(FieldId(0), [Binlog::new(LogId(2), 5, 40)])];
    let position = MsgPosition::new(shard.channel.clone(), [1], Timestamp(1));
    let logs = Logs { insert, ..Logs::default() };
    let late = FlushReport { segment: id, logs, rows: 5, position, ..FlushReport::default() };
    assert_fails!(world.meta.report_flush(late).await, Conflict);
    assert_eq!(world.reopen().await.live(&shard), []);
}

async fn allocations_are_honoured_after_a_restart(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let sealed_before = allocate(&world, &shard).await;
    world.meta.seal_collection(shard.collection).await.unwrap();
    world.clock.advance(Duration::from_secs(1));
    let sealed_after = allocate(&world, &shard).await;
    let world = world.reopen().await;
    world.meta.seal_collection(shard.collection).await.unwrap();
    for Allocation { segment, expires, .. } in [sealed_before, sealed_after] {
        world.meta.tick(&shard.channel, Timestamp(expires.0 - 1), &[]).await.unwrap();
        assert_eq!(world.info(segment).state, SegmentState::Sealed);
    }
    let last = sealed_after.segment;
    assert_eq!(tick_after(&world, &shard, 10, &[(last, 5)]).await.flushable, [last]);
}
