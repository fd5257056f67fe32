//! Commits on a healthy backend.

use std::assert_matches;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::try_join_all;
use segmeta_analyze::AnalyzeMeta;
use segmeta_model::{DecodeError, SegmentId, TaskId};
use segmeta_store::{Edit, Error, MetaStore, Role, Scope};
use segmeta_testkit::{Site, assert_fails, on_each_backend};
use toy_domain::LabelMeta;

use crate::support::*;
use crate::tap::{LIMITS, Tap};

on_each_backend!(
    a_commit_spans_domains_or_changes_none,
    a_commit_reads_its_own_deletes,
    b2_a_value_too_large_is_refused_by_name,
    a_domain_writes_only_its_own_keys,
    a_dropped_future_still_commits,
    a_panic_discards_only_its_own_changes,
    d1_a_stalled_write_holds_up_only_commits,
    a_batch_is_the_longest_run_of_whole_commits,
    close_drains_the_queue_and_frees_the_root,
);

async fn a_commit_spans_domains_or_changes_none(site: Site) {
    let (store, kv) = open(&site).await;
    let empty = store.snapshot();
    kv.take_requests();
    let both = |id, task| store.commit(move |tx| set(tx, &label(id, "a")).and(add_task(tx, task)));
    both(1, 1).await.unwrap();
    assert_fails!(both(2, -1).await, Invalid);
    both(1, 1).await.unwrap();

    assert_eq!(kv.take_requests().len(), 1);
    assert_marked(&store, &site, &[1]).await;
    assert!(store.snapshot().get::<AnalyzeMeta>().unwrap().get(TaskId(1)).is_some());
    assert_eq!(contents(&empty), Default::default());
}

async fn a_commit_reads_its_own_deletes(site: Site) {
    let (store, _) = open(&site).await;
    mark(&store, [1, 2]).await.unwrap();
    let left = store.commit(|tx| {
        set(tx, &label(3, "marked"))?;
        for id in [1, 2, 3] {
            tx.edit::<LabelMeta>()?.remove(SegmentId(id))?;
        }
        let left = tx.get::<LabelMeta>()?.by_text("marked").count();
        set(tx, &label(2, "back")).map(|()| left)
    });
    assert_eq!(left.await.unwrap(), 0);
    assert_marked(&store, &site, &[2]).await;
}

async fn b2_a_value_too_large_is_refused_by_name(site: Site) {
    let (store, kv) = open(&site).await;
    kv.take_requests();
    let huge = label(2, &"x".repeat(LIMITS.max_bytes));
    let error = store.commit(|tx| add_task(tx, 1).and(set(tx, &huge))).await.unwrap_err();
    assert_matches!(&error, Error::TooLarge { key, .. } if key == "by-dev/toy/labels/1/2");
    assert_eq!(kv.take_requests(), []);
    assert_eq!(contents(&store.snapshot()), Default::default());
}

/// Takes any key without a look.
#[derive(Clone, Default)]
struct Careless;

impl MetaStore for Careless {
    const NAME: &str = "careless";
    type Editor<'a> = Edit<'a, Self>;
    type Change = ();
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec!["careless/".into()]
    }

    fn apply(&mut self, _: &str, _: Option<&[u8]>) -> Result<(), DecodeError> {
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> Edit<'_, Self> {
        edit
    }

    fn changes_since(&self, _: &Self) -> Vec<()> {
        Vec::new()
    }
}

async fn a_domain_writes_only_its_own_keys(site: Site) {
    let store = builder().with::<Careless>().open(site.kv().await).await.unwrap();
    let careless = store.handle::<Careless>().unwrap();
    careless.commit(|tx| tx.put("careless/1", "x")).await.unwrap();
    for key in ["toy/labels/1/1", "segmeta/store/head", "elsewhere"] {
        assert_fails!(careless.commit(|tx| tx.put(key, "x")).await, Invalid);
    }
    assert_marked(&store, &site, &[]).await;
    assert_fails!(stored(&site).await.get::<Careless>(), DomainNotOpen);
}

async fn a_dropped_future_still_commits(site: Site) {
    let (store, kv) = open(&site).await;
    let stall = kv.stall().await;
    let in_flight = begin(mark(&store, [1]));
    kv.stalled().await;
    drop((in_flight, begin(mark(&store, [2])), stall));
    store.commit(|_| Ok(())).await.unwrap();
    assert_marked(&store, &site, &[1, 2]).await;

    // Nor does dropping the store stop it.
    drop(begin(mark(&store, [3])));
    drop(store);
    let next = builder().wait_for_ownership().open(kv).await.unwrap();
    assert_marked(&next, &site, &[1, 2, 3]).await;
}

async fn a_panic_discards_only_its_own_changes(site: Site) {
    let store = builder().queue_capacity(2).open(site.kv().await).await.unwrap();
    let earlier = begin(mark(&store, [1]));
    for _ in 0..3 {
        let doomed = store.commit::<()>(|tx| {
            set(tx, &label(2, "a"))?;
            panic!("a caller's bug")
        });
        assert!(AssertUnwindSafe(doomed).catch_unwind().await.is_err());
    }
    earlier.await.unwrap();
    mark(&store, [3]).await.unwrap();
    assert_marked(&store, &site, &[1, 3]).await;
}

async fn d1_a_stalled_write_holds_up_only_commits(site: Site) {
    let kv = Tap::on(&site).await;
    let store = builder().queue_capacity(4).open(kv.clone()).await.unwrap();
    let labels = store.handle::<LabelMeta>().unwrap();
    let stall = kv.stall().await;
    let first = begin(mark(&store, [1]));
    kv.stalled().await;
    let queued = [2, 3, 4].map(|id| begin(mark(&store, [id])));
    let over_capacity = begin(mark(&store, [5]));

    let count = |labels: &LabelMeta| labels.by_text("marked").count();
    let seen = labels
        .with_memory(|stored, states| Ok((*stored, count(states.durable), count(states.staged))));
    assert_eq!(seen.unwrap(), (0, 0, 4));
    assert_eq!(count(&labels.snapshot()), 0);

    drop(stall);
    first.await.unwrap();
    try_join_all(queued).await.unwrap();
    over_capacity.await.unwrap();
    assert_eq!(batch_sizes(&kv), [1, 3, 1]);
    assert_eq!(labels.read_memory(|stored, _| *stored), 5);
    assert_marked(&store, &site, &[1, 2, 3, 4, 5]).await;
}

/// The writes in each request, without the engine's own.
fn batch_sizes(kv: &Tap) -> Vec<usize> {
    kv.take_requests().iter().map(|txn| txn.writes.len() - 1).collect()
}

async fn a_batch_is_the_longest_run_of_whole_commits(site: Site) {
    let (store, kv) = open(&site).await;
    kv.take_requests();
    try_join_all([1..4, 4..7, 7..10, 10..14].map(|ids| begin(mark(&store, ids)))).await.unwrap();
    assert_eq!(batch_sizes(&kv), [6, 7]);
    assert_eq!(stored(&site).await.commit_number(), 4);
}

async fn close_drains_the_queue_and_frees_the_root(site: Site) {
    let (store, kv) = open(&site).await;
    let stall = kv.stall().await;
    let staged = begin(mark(&store, [1]));
    let closing = begin(store.clone().close());
    assert_fails!(mark(&store, [2]).await, Closed);
    drop(stall);
    closing.await;
    staged.await.unwrap();

    assert_eq!(store.role(), Role::Stopped);
    assert_matches!(store.stopped().await, Error::Closed);
    assert_marked(&store, &site, &[1]).await;
    assert_marked(&open(&site).await.0, &site, &[1]).await;
}
