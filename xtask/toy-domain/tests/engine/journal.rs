//! Commits around and beyond the size of one transaction.

use std::assert_matches;

use segmeta_kv::{Fault, Write};
use segmeta_model::{CollectionId, SegmentId};
use segmeta_store::{Builder, Error, Result, Store, Tx};
use segmeta_testkit::{Site, assert_fails, on_each_backend};
use toy_domain::{Label, LabelMeta};

use crate::support::*;
use crate::tap::{LIMITS, Tap};

on_each_backend!(
    a1_commits_around_the_write_limit_are_atomic,
    a1_commits_around_the_byte_limit_are_atomic,
    a1_a_journal_of_several_parts_is_atomic,
    a_journal_is_applied_in_order,
    records_that_move_survive_a_crash,
    an_owner_finishes_its_journal_after_an_outage,
    a_journal_that_milvus_ran_on_is_a_conflict,
);

/// A commit that removes label 100, adds a task and sets `labels`, which share `text_bytes`.
#[derive(Clone, Copy, Debug)]
struct Shape {
    labels: usize,
    text_bytes: usize,
}

impl Shape {
    fn edit(self, tx: &mut Tx<'_>) -> Result<()> {
        tx.edit::<LabelMeta>()?.remove(SegmentId(100))?;
        add_task(tx, 1)?;
        (0..self.labels).try_for_each(|index| {
            set(tx, &label(index as i64, &"x".repeat((self.text_bytes + index) / self.labels)))
        })
    }
}

/// Gives each trial a root of its own. They are equally long, so sizes compare.
struct Trials {
    site: Site,
    count: usize,
}

impl Trials {
    async fn start(&mut self) -> (Builder, Store, Tap) {
        self.count += 1;
        let (builder, kv) =
            (builder().root(format!("r{:04}", self.count)), Tap::on(&self.site).await);
        let store = builder.clone().open(kv.clone()).await.unwrap();
        mark(&store, [100]).await.unwrap();
        kv.take_requests();
        (builder, store, kv)
    }

    /// Crashes, or injects each fault, at each request. Returns how many the commit takes.
    async fn run(&mut self, shape: Shape) -> usize {
        let (_, store, kv) = self.start().await;
        let before = contents(&store.snapshot());
        store.commit(|tx| shape.edit(tx)).await.unwrap();
        let (after, requests) = (contents(&store.snapshot()), kv.take_requests().len());

        let faults = [Fault::Refuse, Fault::LoseReply, Fault::LandLate(0), Fault::LandLate(2)];
        let survived = faults.map(|fault| (fault, false));
        let crashes = [Fault::Refuse, Fault::LoseReply].map(|fault| (fault, true));
        for (fault, crash) in survived.into_iter().chain(crashes) {
            for passed in 0..requests {
                let case = format!("{shape:?}, {fault:?} after {passed}, crash: {crash}");
                let (builder, store, kv) = self.start().await;
                inject_after(&kv, passed, fault);
                if crash {
                    kv.faults.go_down_after(passed + 1);
                }
                let result = store.commit(|tx| shape.edit(tx)).await;
                let expected = match result {
                    Ok(()) => &after,
                    Err(Error::OutcomeUnknown(_)) if crash && fault == Fault::LoseReply => &after,
                    Err(Error::Backend(_)) => &before,
                    Err(error) => panic!("{case}: {error}"),
                };
                let published = if result.is_ok() { &after } else { &before };
                assert_eq!(&contents(&store.snapshot()), published, "{case}");
                kv.faults.deliver_late().await;
                store.close().await;

                let kv = Tap::on(&self.site).await;
                let reader = builder.clone().open_read_only(kv.clone()).await.unwrap();
                assert_eq!(&contents(&reader.snapshot()), expected, "{case}");
                let owner = builder.clone().open(kv.clone()).await.unwrap();
                assert_eq!(&contents(&owner.snapshot()), expected, "{case}");
                let own =
                    dump(&self.site, &format!("r{:04}/segmeta/store/journal/", self.count)).await;
                assert_eq!(own.len(), 0, "{case}: a journal part is left");
                let reader = builder.open_read_only(kv).await.unwrap();
                assert_eq!(&contents(&reader.snapshot()), expected, "{case}");
            }
        }
        requests
    }
}

async fn a1_commits_around_the_write_limit_are_atomic(site: Site) {
    let _open = site.kv().await;
    let mut trials = Trials { site, count: 0 };
    // The removal, the task and the head take one write each.
    let most = LIMITS.max_writes - 3;
    for labels in most - 1..=most + 1 {
        assert_eq!(trials.run(Shape { labels, text_bytes: 0 }).await > 1, labels > most);
    }
}

async fn a1_commits_around_the_byte_limit_are_atomic(site: Site) {
    let mut trials = Trials { site, count: 0 };
    let (_, store, kv) = trials.start().await;
    let huge = label(1, &"x".repeat(LIMITS.max_bytes));
    let Err(Error::TooLarge { limit, .. }) = store.commit(|tx| set(tx, &huge)).await else {
        panic!("no limit was named")
    };
    store.commit(|tx| Shape { labels: 2, text_bytes: 0 }.edit(tx)).await.unwrap();
    let writes = kv.take_requests().remove(0).writes;
    let payload = writes.iter().filter(|write| !write.key.ends_with(b"/head"));
    let most = limit - payload.map(Write::size).sum::<usize>();
    for text_bytes in most - 1..=most + 1 {
        assert_eq!(trials.run(Shape { labels: 2, text_bytes }).await > 1, text_bytes > most);
    }
}

async fn a1_a_journal_of_several_parts_is_atomic(site: Site) {
    let _open = site.kv().await;
    let shape = Shape { labels: 10, text_bytes: 2 * LIMITS.max_bytes };
    assert!(Trials { site, count: 0 }.run(shape).await >= 7);
}

async fn a_journal_is_applied_in_order(site: Site) {
    let (store, kv) = open(&site).await;
    mark(&store, [100]).await.unwrap();
    kv.take_requests();
    store.commit(|tx| Shape { labels: 10, text_bytes: 0 }.edit(tx)).await.unwrap();

    let writes = kv.take_requests().into_iter().flat_map(|txn| txn.writes);
    let applied: Vec<_> = writes
        .map(|write| String::from_utf8(write.key).unwrap())
        .filter(|key| !key.starts_with("by-dev/segmeta/"))
        .collect();
    assert_eq!(
        applied[10..],
        ["by-dev/meta/datacoord-meta/analyze-task/1", "by-dev/toy/labels/1/100"]
    );
}

async fn records_that_move_survive_a_crash(site: Site) {
    let (store, kv) = open(&site).await;
    mark(&store, 1..=10).await.unwrap();
    // Some are then stored under both keys, which are scanned in either order.
    kv.faults.go_down_after(2);
    let moved = |id| Label { collection: CollectionId(id % 2 * 2), ..label(id, "moved") };
    store.commit(|tx| (1..=10).try_for_each(|id| set(tx, &moved(id)))).await.unwrap();
    let expected = contents(&store.snapshot());
    store.close().await;

    assert_eq!(dump(&site, "by-dev/toy/").await.len(), 17);
    assert_eq!(contents(&stored(&site).await), expected);
    assert_eq!(contents(&open(&site).await.0.snapshot()), expected);
    assert_eq!(dump(&site, "by-dev/toy/").await.len(), 10);
}

async fn an_owner_finishes_its_journal_after_an_outage(site: Site) {
    let (store, kv) = open(&site).await;
    kv.faults.go_down_after(2);
    mark(&store, 1..=20).await.unwrap();
    assert_fails!(mark(&store, [21]).await, Backend);
    kv.faults.heal();
    store.commit(|tx| set(tx, &label(9, "later"))).await.unwrap();
    assert_marked(&store, &site, &Vec::from_iter(1..=20)).await;
    assert_eq!(dump(&site, "by-dev/toy/").await.len(), 20);
}

async fn a_journal_that_milvus_ran_on_is_a_conflict(site: Site) {
    let (store, kv) = open(&site).await;
    crash_half_way(store, kv).await;
    start_milvus(&site).await;
    let (keys, reader) = (dump(&site, "by-dev/").await, stored(&site).await);
    assert_eq!((marked(&reader).len(), reader.conflicting_journal().len()), (7, 20));
    let refused = builder().open(site.kv().await).await;
    assert_matches!(refused, Err(Error::JournalConflict { commit: 1, writes: 20 }));
    assert_eq!(dump(&site, "by-dev/").await, keys);

    let store = builder().discard_conflicting_journal().open(site.kv().await).await.unwrap();
    assert_marked(&store, &site, &marked(&reader)).await;
    assert_eq!(store.snapshot().conflicting_journal(), []);
    assert_eq!(dump(&site, "by-dev/segmeta/store/journal/").await.len(), 0);
}
