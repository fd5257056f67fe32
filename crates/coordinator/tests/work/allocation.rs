//! Finding room for rows.

use futures::FutureExt;
use futures::future::join_all;
use segmeta_kv::Fault;

use crate::prelude::*;

on_each_backend!(
    whole_capacities_get_segments_of_their_own,
    concurrent_callers_open_no_more_segments_than_needed,
    a_stalled_write_delays_no_allocation,
    bad_requests_change_nothing
);

/// Room for 1,000 rows, of which a segment takes about 120.
pub(crate) fn small() -> IngestPolicy {
    IngestPolicy { segment_bytes: 40_000, ..IngestPolicy::default() }
}

async fn whole_capacities_get_segments_of_their_own(site: Site) {
    let (world, shard) = open_shard_with(&site, small()).await;
    let allocate = async |rows| {
        let allocations = world.meta.allocate(&shard.channel, shard.partition, rows).await.unwrap();
        allocations.iter().map(|one| (one.segment, one.rows)).collect::<Vec<_>>()
    };
    let (first, second) = (allocate(10).await, allocate(2030).await);
    let live = world.live(&shard);
    assert_eq!(first, [(live[0], 10)]);
    assert_eq!(second, [(live[1], 1000), (live[2], 1000), (live[0], 30)]);
    assert_eq!(world.info(live[0]).max_row_num, 1000);
}

async fn concurrent_callers_open_no_more_segments_than_needed(site: Site) {
    let (world, shard) = open_shard_with(&site, small()).await;
    let all =
        join_all((0..64).map(|_| world.meta.allocate(&shard.channel, shard.partition, 10))).await;
    assert!(all.iter().all(Result::is_ok));
    let used = |id| world.meta.segments().activity(id).unwrap().used_rows();
    assert_eq!(
        world.live(&shard).into_iter().map(used).collect::<Vec<_>>(),
        [130, 130, 130, 130, 120]
    );
}

async fn a_stalled_write_delays_no_allocation(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let allocate = || world.meta.allocate(&shard.channel, shard.partition, 1);
    allocate().await.unwrap();
    world.kv.inject(Fault::Stall(Duration::from_secs(3600)));
    let mut stalled = Box::pin(world.checkpoint(&shard));
    assert!(tokio::time::timeout(Duration::from_millis(20), &mut stalled).await.is_err());
    assert_eq!(allocate().now_or_never().expect("it waited").unwrap().len(), 1);
}

async fn bad_requests_change_nothing(site: Site) {
    let (world, Shard { channel, partition, .. }) = open_shard(&site).await;
    for rows in [0, -1, i64::MIN, i64::MAX] {
        refused!(world.allocate(&channel, partition, rows), Invalid);
    }
    refused!(world.allocate(&"other".into(), partition, 1), NotFound);
    refused!(world.allocate(&channel, PartitionId::ALL, 1), NotFound);
    refused!(world.tick(&"other".into(), Timestamp(1), &[]), NotFound);
    refused!(world.tick(&channel, Timestamp(1), &[(SegmentId(1), 1)]), NotFound);
    refused!(world.seal_collection(CollectionId(1)), NotFound);
}
