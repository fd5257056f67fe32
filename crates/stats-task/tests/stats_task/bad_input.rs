//! What is refused, and changes nothing.

use segmeta_model::{Attempt, CollectionId, PartitionId, SegmentId, StatsSubJob, StatsTask};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{ID, Rig, SORT, task};

on_each_backend!(bad_input_changes_nothing);

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    let good = || task(1, 5, SORT);
    for bad in [
        task(0, 5, SORT),
        task(1, 0, SORT),
        task(1, 5, StatsSubJob::None),
        StatsTask { collection_id: CollectionId(0), ..good() },
        StatsTask { partition_id: PartitionId::ALL, ..good() },
        StatsTask { target_segment_id: SegmentId(-1), ..good() },
        StatsTask { target_segment_id: SegmentId(0), ..good() },
        StatsTask { target_segment_id: SegmentId(5), ..good() },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(bad)).await, Invalid);
    }
    let slashed = StatsTask { insert_channel: "a/b".into(), ..good() };
    assert_fails!(rig.commit_nothing(|tx| tx.add(slashed)).await, InvalidChannel);
    assert_fails!(rig.commit_nothing(|tx| tx.set_recyclable(ID)).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).next_attempt()).await, NotFound);

    rig.commit(|tx| tx.add(good())).await;
    let attempt = rig.commit(|tx| tx.job(ID).next_attempt()).await;
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).finish(Attempt(0), ())).await, StaleAttempt);
    rig.commit(|tx| tx.job(ID).fail(attempt, "lost")).await;
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).finish(attempt, ())).await, IllegalTransition);
    for rival in [task(2, 5, SORT), task(1, 7, SORT), task(1, 5, StatsSubJob::Bm25)] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(rival)).await, Conflict);
    }
}
