//! Allocations and claims, which never wait for the store.

use std::pin::pin;

use futures::poll;
use segmeta_kv::{Fault, FaultyKv};
use segmeta_testkit::START;

use crate::support::*;

on_each_backend!(
    allocations_change_in_batches_without_a_write,
    room_comes_back_when_allocations_go,
    a_flush_waits_for_allocations,
    claims_are_all_or_nothing_and_release_on_drop,
    a_stalled_write_delays_nothing_and_both_states_count,
);

fn allocation(segment: SegmentId, rows: i64, expires: u64) -> Allocation {
    Allocation { segment, rows, expires: Timestamp(expires) }
}

async fn allocations_change_in_batches_without_a_write(site: Site) {
    let rig = rig_with(&site, [info(A, GROWING), info(B, GROWING), info(C, SEALED)]).await;
    let (meta, channel, traffic) = (&rig.meta, Channel::from(CHANNEL), rig.kv.traffic());
    let used = || [A, B].map(|id| meta.activity(id).unwrap().used_rows());
    meta.add_allocations(&[allocation(A, 5, 10), allocation(B, 7, 20), allocation(A, 1, 30)])
        .unwrap();
    let good = allocation(A, 1, 1);
    assert_fails!(meta.add_allocations(&[good, allocation(UNKNOWN, 1, 1)]), NotFound);
    assert_fails!(meta.add_allocations(&[good, allocation(C, 1, 1)]), Conflict);
    assert_fails!(meta.add_allocations(&[good, allocation(B, 0, 1)]), Invalid);
    assert_fails!(meta.set_allocations(&[B], &[good]), Invalid);
    assert_fails!(meta.set_allocations(&[A, UNKNOWN], &[good]), NotFound);
    assert_fails!(meta.set_current_rows(&[(A, 9), (UNKNOWN, 1)]), NotFound);
    assert_fails!(meta.set_current_rows(&[(A, 9), (B, -1)]), Invalid);
    assert_eq!(used(), [6, 7]);

    assert_eq!(meta.expire_allocations(&channel, Timestamp(20)).unwrap(), 2);
    assert_eq!(used(), [1, 0]);
    meta.set_allocations(&[A, B], &[allocation(B, 2, 40)]).unwrap();
    meta.set_current_rows(&[(A, 8)]).unwrap();
    meta.set_last_written(&[B], UnixNanos(4)).unwrap();
    meta.set_last_flushed(&[A], UnixNanos(5)).unwrap();
    let times =
        [A, B].map(|id| meta.activity(id).unwrap()).map(|it| (it.last_written, it.last_flushed));
    assert_eq!(times, [(START, UnixNanos(5)), (UnixNanos(4), UnixNanos(0))]);

    let allocate =
        |rows| meta.allocate(&channel, PARTITION, rows, Timestamp(50), |_, used| used + rows <= 10);
    let chosen = [2, 3, 6].map(|rows| allocate(rows).unwrap().map(|allocation| allocation.segment));
    assert_eq!((chosen, used()), ([Some(A), Some(B), None], [10, 5]));
    assert_fails!(meta.allocate(&channel, PARTITION, 0, Timestamp(50), |_, _| false), Invalid);
    assert_eq!((meta.open_segments(&channel).len(), rig.kv.traffic()), (3, traffic));

    rig.commit(|tx| tx.seal(A)).await;
    let rig = rig.reopen().await;
    let activity = rig.meta.activity(A).unwrap();
    assert_eq!((activity.used_rows(), activity.last_expire_time), (0, Timestamp(50)));
}

async fn room_comes_back_when_allocations_go(site: Site) {
    let (rig, channel) = (rig_with(&site, [info(A, GROWING)]).await, Channel::from(CHANNEL));
    let assert_used = |expected| {
        let has_room = |_: &Segment, used| {
            assert_eq!(used, expected);
            true
        };
        assert!(
            rig.meta.allocate(&channel, PARTITION, 1, Timestamp(99), has_room).unwrap().is_some()
        );
    };
    rig.meta.add_allocations(&[allocation(A, i64::MAX, 10), allocation(A, 5, 20)]).unwrap();
    assert_used(i64::MAX);
    rig.meta.expire_allocations(&channel, Timestamp(10)).unwrap();
    assert_used(6);
    rig.meta.set_allocations(&[A], &[allocation(A, 3, 30)]).unwrap();
    assert_used(3);
}

async fn a_flush_waits_for_allocations(site: Site) {
    let rig = rig_with(&site, [info(A, GROWING), info(B, GROWING)]).await;
    rig.meta.add_allocations(&[allocation(A, 5, 10), allocation(B, 5, 10)]).unwrap();
    assert_fails!(rig.commit_nothing(|tx| tx.set_state(A, FLUSHED)).await, NotReady);
    rig.kv.inject(Fault::Refuse);
    assert_fails!(rig.meta.commit(|tx| tx.drop_segments(&[B])).await, Backend);
    assert_eq!(rig.commit(|tx| tx.activity(B)).await.used_rows(), 5);

    rig.commit(|tx| {
        tx.advance(A, position(10), 0).and(tx.set_state(A, FLUSHED)).and(tx.drop_segments(&[B]))
    })
    .await;
    assert_eq!([A, B].map(|id| rig.meta.activity(id).unwrap().allocations), [[], []]);
}

async fn claims_are_all_or_nothing_and_release_on_drop(site: Site) {
    let rig = rig_with(&site, [info(A, FLUSHED), info(B, FLUSHED), info(C, GROWING)]).await;
    let claim = rig.meta.claim(&[B, B]).unwrap();
    assert_eq!(claim.segments(), [B]);
    assert_fails!(rig.meta.claim(&[A, B]), Conflict);
    assert_fails!(rig.meta.claim(&[A, C]), Conflict);
    assert_fails!(rig.meta.claim(&[A, UNKNOWN]), NotFound);
    assert_eq!([A, B].map(|id| rig.meta.is_claimed(id).unwrap()), [false, true]);
    assert_fails!(rig.commit_nothing(|tx| tx.retire(&[A, B])).await, Conflict);
    drop(claim);

    let outlived = rig.meta.claim(&[B, A]).unwrap();
    let rig = rig.reopen().await;
    assert_fails!(rig.commit_nothing(|tx| tx.redeem(outlived)).await, Conflict);
    let overtaken = rig.meta.claim(&[A, B]).unwrap();
    rig.commit(|tx| tx.drop_segments(&[B])).await;
    assert_fails!(rig.commit_nothing(|tx| tx.redeem(overtaken)).await, Conflict);

    let claim = rig.meta.claim(&[A]).unwrap();
    rig.commit(|tx| tx.redeem(claim).and_then(|inputs| tx.retire(&inputs))).await;
    assert!(get(&rig, A).is_compacted() && !rig.meta.is_claimed(A).unwrap());
}

async fn a_stalled_write_delays_nothing_and_both_states_count(site: Site) {
    let [sealing, opening, growing, dropping, flushing, flushed] =
        [1, 2, 3, 4, 5, 6].map(SegmentId);
    let faults = FaultyKv::new(site.kv().await);
    let kv = Gated::new(faults.clone());
    let meta = SegmentMeta::open(kv.clone()).await.unwrap();
    let before = [
        (sealing, GROWING),
        (growing, GROWING),
        (dropping, FLUSHED),
        (flushing, SEALED),
        (flushed, FLUSHED),
    ];
    meta.commit(|tx| before.iter().try_for_each(|&(id, state)| tx.add(info(id, state))))
        .await
        .unwrap();
    let allocate = |id| meta.add_allocations(&[allocation(id, 1, 10)]);

    for is_stored in [false, true] {
        let stall = kv.gate.lock().await;
        let mut commit = pin!(meta.commit(|tx| {
            tx.seal(sealing)?;
            tx.add(info(opening, GROWING))?;
            tx.drop_segments(&[dropping])?;
            tx.set_state(flushing, FLUSHED)
        }));
        assert!(poll!(&mut commit).is_pending());
        tokio::task::yield_now().await;

        assert_eq!(ids(meta.snapshot().by_state(GROWING)), [1, 3]);
        let chosen = meta.allocate(&CHANNEL.into(), PARTITION, 1, Timestamp(10), |_, _| true);
        assert_eq!(chosen.unwrap(), Some(allocation(growing, 1, 10)));
        assert_fails!(allocate(sealing), Conflict);
        assert_fails!(allocate(opening), NotFound);
        assert_eq!(meta.claim(&[flushed]).unwrap().segments(), [flushed]);
        assert_fails!(meta.claim(&[dropping]), Conflict);
        assert_fails!(meta.claim(&[flushing]), Conflict);

        if !is_stored {
            faults.inject(Fault::Refuse);
        }
        drop(stall);
        assert_eq!(commit.await.is_ok(), is_stored);
        assert_eq!([sealing, opening].map(|id| allocate(id).is_ok()), [!is_stored, is_stored]);
        assert_eq!(
            [dropping, flushing].map(|id| meta.claim(&[id]).is_ok()),
            [!is_stored, is_stored]
        );
    }
}
