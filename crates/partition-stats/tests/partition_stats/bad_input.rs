//! What is refused, and changes nothing.

use segmeta_model::{PartitionId, PartitionStatsInfo, PlanId, SegmentId, Stored, keys};
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_store::MetaStore;
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{Rig, current_key, group, info, info_key};

on_each_backend!(bad_input_changes_nothing);

async fn bad_input_changes_nothing(site: Site) {
    let (rig, one) = (Rig::open(&site).await, &group(1));
    for bad in [
        info(one, 0),
        info(&group(-1), 7),
        PartitionStatsInfo { partition_id: PartitionId::ALL, ..info(one, 7) },
        PartitionStatsInfo { segment_ids: vec![SegmentId(0)], ..info(one, 7) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(bad)).await, Invalid);
    }
    let slashed = PartitionStatsInfo { vchannel: "a/b".into(), ..info(one, 7) };
    assert_fails!(rig.commit_nothing(|tx| tx.add(slashed)).await, InvalidChannel);

    rig.commit(|tx| tx.add(info(one, 7))).await;
    let other = PartitionStatsInfo { segment_ids: vec![SegmentId(51)], ..info(one, 7) };
    assert_fails!(rig.commit_nothing(|tx| tx.add(other)).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.set_current(one, PlanId(8))).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.set_current(&group(2), PlanId(7))).await, NotFound);
}

#[test]
fn undecodable_keys_leave_the_state_alone() {
    let (mut state, one) = (PartitionStatsMeta::default(), &group(1));
    for (key, value) in [
        (current_key(one), b"seven".to_vec()),
        (format!("{}1/02/dml", keys::CURRENT_PARTITION_STATS), b"7".to_vec()),
        (format!("{}1/2", keys::PARTITION_STATS), info(one, 7).encode()),
        (info_key(one, 8), info(one, 7).encode()),
    ] {
        assert!(state.apply(&key, Some(&value)).is_err(), "{key}");
        assert_eq!(state, PartitionStatsMeta::default());
        state.apply(&key, None).unwrap();
    }
}
