//! Refused writes, lost replies and lost ownership.

use std::assert_matches;

use futures::future::join_all;
use segmeta_kv::Fault;
use segmeta_store::{Error, Role};
use segmeta_testkit::{Site, assert_fails, on_each_backend};
use toy_domain::LabelMeta;

use crate::support::*;
use crate::tap::Tap;

on_each_backend!(
    a3_all_that_is_staged_on_a_refused_write_fails,
    a4_a_lost_reply_is_settled_at_once,
    a4_an_outage_leaves_the_outcome_unknown_until_it_ends,
    a5_a_replaced_owner_cannot_write,
    idle_commits_wait_for_what_they_saw_and_no_more,
    a_starting_milvus_ends_ownership,
    every_answer_is_true_under_random_faults,
);

async fn a3_all_that_is_staged_on_a_refused_write_fails(site: Site) {
    let (store, kv) = open(&site).await;
    let stall = kv.stall().await;
    let first = begin(mark(&store, [1]));
    kv.stalled().await;
    let (second, repeat) = (begin(mark(&store, [2])), begin(mark(&store, [1])));
    let refused = begin(store.commit(|tx| add_task(tx, -1)));
    kv.faults.inject(Fault::Refuse);
    drop(stall);
    for result in [first.await, second.await, repeat.await, refused.await] {
        assert_fails!(result, Backend);
    }
    assert_marked(&store, &site, &[]).await;

    mark(&store, [3]).await.unwrap();
    assert_marked(&store, &site, &[3]).await;
    assert_eq!(store.handle::<LabelMeta>().unwrap().read_memory(|stored, _| *stored), 1);
}

async fn a4_a_lost_reply_is_settled_at_once(site: Site) {
    let (store, kv) = open(&site).await;
    for (id, fault) in [(1, Fault::LoseReply), (2, Fault::LandLate(0))] {
        kv.faults.inject(fault);
        mark(&store, [id]).await.unwrap();
    }
    kv.faults.inject(Fault::LandLate(5));
    assert_fails!(mark(&store, [3, 4]).await, Backend);
    store.commit(|tx| set(tx, &label(3, "later"))).await.unwrap();
    kv.faults.deliver_late().await;
    assert_marked(&store, &site, &[1, 2, 3]).await;
}

async fn a4_an_outage_leaves_the_outcome_unknown_until_it_ends(site: Site) {
    let (store, kv) = open(&site).await;
    for (id, fault, before, after) in [
        (1, Fault::LoseReply, [].as_slice(), [1, 11].as_slice()),
        (2, Fault::LandLate(9), &[1, 11], &[1, 11, 12]),
    ] {
        kv.faults.inject(fault);
        kv.faults.go_down_after(1);
        let (unknown, repeat) = (begin(mark(&store, [id])), begin(mark(&store, [id])));
        assert_fails!(unknown.await, OutcomeUnknown);
        assert_fails!(repeat.await, Backend);
        assert_fails!(mark(&store, [99]).await, Backend);
        assert_eq!((marked(&store.snapshot()).as_slice(), store.role()), (before, Role::Owner));

        kv.faults.heal();
        mark(&store, [10 + id]).await.unwrap();
        kv.faults.deliver_late().await;
        assert_marked(&store, &site, after).await;
    }
    assert_eq!(store.handle::<LabelMeta>().unwrap().read_memory(|stored, _| *stored), 3);
}

async fn a5_a_replaced_owner_cannot_write(site: Site) {
    let (old, kv) = open(&site).await;
    let stall = kv.stall().await;
    let paused = begin(mark(&old, [1]));
    kv.stalled().await;
    let rival = Tap::on(&site).await;
    rival.faults.ignore_locks();
    let new = builder().open(rival).await.unwrap();
    mark(&new, [2]).await.unwrap();

    drop(stall);
    assert_fails!(paused.await, Fenced);
    assert_fails!(mark(&old, [3]).await, Fenced);
    assert_matches!(old.stopped().await, Error::Fenced);
    assert_fails!(old.handle::<LabelMeta>().unwrap().with_memory(|_, _| Ok(())), Fenced);
    assert_marked(&new, &site, &[2]).await;
}

async fn idle_commits_wait_for_what_they_saw_and_no_more(site: Site) {
    let (store, kv) = open(&site).await;
    let stall = kv.stall().await;
    let first = begin(mark(&store, [1]));
    kv.stalled().await;
    let (repeat, refused) = (begin(mark(&store, [1])), begin(store.commit(|tx| add_task(tx, -1))));
    let later = begin(mark(&store, [2]));
    inject_after(&kv, 1, Fault::Refuse);
    drop(stall);

    repeat.await.unwrap();
    assert_eq!(marked(&store.snapshot()), [1]);
    assert_fails!(refused.await, Invalid);
    assert_fails!(later.await, Backend);
    first.await.unwrap();
}

async fn a_starting_milvus_ends_ownership(site: Site) {
    let (store, _) = open(&site).await;
    start_milvus(&site).await;
    assert_fails!(mark(&store, [1]).await, MilvusRunning);
    assert_matches!(store.stopped().await, Error::MilvusRunning { .. });

    // It holds no session, so it has gone again.
    let (next, _) = open(&site).await;
    mark(&next, [2]).await.unwrap();
    assert_marked(&next, &site, &[2]).await;
}

async fn every_answer_is_true_under_random_faults(site: Site) {
    const ROUNDS: i64 = 30;
    let (store, kv) = open(&site).await;
    // Each commit has segments of its own, and some take the journal.
    let segments = |commit: i64| commit * 10..=commit * 10 + commit % 9;
    let caller = async |caller: i64| {
        let mut answers = Vec::new();
        for commit in caller * ROUNDS..(caller + 1) * ROUNDS {
            answers.push((commit, mark(&store, segments(commit)).await));
        }
        answers
    };
    kv.faults.inject_randomly(7, 0.5);
    let answers = join_all((0..8).map(caller)).await.concat();
    kv.faults.heal();
    store.commit(|_| Ok(())).await.unwrap();
    kv.faults.deliver_late().await;

    let found = marked(&stored(&site).await);
    assert!(!found.is_empty());
    assert_marked(&store, &site, &found).await;
    for (commit, answer) in answers {
        let is_stored = match answer {
            Ok(()) => true,
            Err(Error::OutcomeUnknown(_)) => found.contains(segments(commit).start()),
            Err(Error::Backend(_)) => false,
            Err(error) => panic!("commit {commit}: {error}"),
        };
        assert!(segments(commit).all(|id| found.contains(&id) == is_stored), "commit {commit}");
    }
}
