//! The change feed.

use futures::future::try_join_all;
use segmeta_analyze::AnalyzeMeta;
use segmeta_kv::Fault;
use segmeta_model::SegmentId;
use segmeta_store::{Change, FeedError};
use segmeta_testkit::{Site, assert_fails, on_each_backend};
use toy_domain::LabelMeta;

use crate::support::*;

on_each_backend!(
    durable_commits_come_one_by_one_in_order,
    a_lagging_feed_says_so_and_loses_nothing
);

async fn durable_commits_come_one_by_one_in_order(site: Site) {
    let (store, kv) = open(&site).await;
    mark(&store, [1]).await.unwrap();
    let (start, mut feed) = store.subscribe(8);
    assert_eq!(marked(&start), [1]);
    kv.faults.inject(Fault::Refuse);
    assert_fails!(mark(&store, [9]).await, Backend);
    let batch = ["a", "a", "b"].map(|text| begin(store.commit(move |tx| set(tx, &label(2, text)))));
    try_join_all(batch).await.unwrap();
    store.commit(|tx| tx.edit::<LabelMeta>()?.remove(SegmentId(2))).await.unwrap();
    store.close().await;

    let (a, b) = (label(2, "a"), label(2, "b"));
    let updated = Change::Updated { before: a.clone().into(), after: b.clone().into() };
    for (number, change) in (2..).zip([Change::Added(a.into()), updated, Change::Removed(b.into())])
    {
        let commit = feed.next().await.unwrap();
        assert_eq!(commit.after.commit_number(), number);
        assert_eq!(commit.changes::<LabelMeta>().unwrap(), [change]);
        assert_eq!(commit.changes::<AnalyzeMeta>().unwrap(), []);
    }
    assert_eq!(feed.next().await.unwrap_err(), FeedError::Closed);
}

async fn a_lagging_feed_says_so_and_loses_nothing(site: Site) {
    let (store, _) = open(&site).await;
    let (_, mut feed) = store.subscribe(2);
    for id in 1..=5 {
        mark(&store, [id]).await.unwrap();
    }
    drop(store);
    assert_eq!(feed.next().await.unwrap_err(), FeedError::Lagged { missed: 3 });
    for changes in [4, 1] {
        assert_eq!(feed.next().await.unwrap().changes::<LabelMeta>().unwrap().len(), changes);
    }
    assert_eq!(feed.next().await.unwrap_err(), FeedError::Closed);
}
