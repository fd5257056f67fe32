//! A domain of your own, in `quota.rs`, that changes in the same commits as segments.

mod quota;

use segmeta_segment::kv::{Fault, FaultyKv, Kv, MemoryKv};
use segmeta_segment::model::{CollectionId, PartitionId, SegmentId, SegmentInfo};
use segmeta_segment::store::Store;
use segmeta_segment::{Error, Result, SegmentMeta};

use crate::quota::{OverQuota, QuotaMeta};

const BOOKS: CollectionId = CollectionId(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let kv = FaultyKv::new(MemoryKv::new());
    let store = open(kv.clone()).await?;
    store.commit(|tx| tx.edit::<QuotaMeta>()?.set(BOOKS, 2)).await?;
    open_segment(&store, SegmentId(10)).await?;
    assert_eq!(used_and_left(&store)?, (1, 1));

    // When the backend fails, neither domain changes.
    kv.inject(Fault::Refuse);
    assert!(matches!(open_segment(&store, SegmentId(11)).await, Err(Error::Backend(_))));
    assert_eq!(used_and_left(&store)?, (1, 1));
    open_segment(&store, SegmentId(11)).await?;

    // When the quota refuses, the segment that the commit had added goes too.
    let error = open_segment(&store, SegmentId(12)).await.expect_err("the quota is used up");
    assert_eq!(error.as_custom(), Some(&OverQuota(BOOKS)));
    println!("refused: {error}");
    store.close().await;

    let (used, left) = used_and_left(&open(kv).await?)?;
    assert_eq!((used, left), (2, 0));
    println!("after a restart: {used} segments, {left} left");
    Ok(())
}

async fn open(kv: impl Kv) -> Result<Store> {
    Store::builder().with::<SegmentMeta>().with::<QuotaMeta>().open(kv).await
}

/// Adds a segment and charges it to the quota: both or neither.
async fn open_segment(store: &Store, id: SegmentId) -> Result<()> {
    let segment = SegmentInfo::growing(id, BOOKS, PartitionId(2), "shard-0");
    store
        .commit(|tx| {
            tx.edit::<SegmentMeta>()?.add(segment)?;
            tx.edit::<QuotaMeta>()?.take(BOOKS)
        })
        .await
}

/// One snapshot shows both domains at the same commit.
fn used_and_left(store: &Store) -> Result<(usize, u64)> {
    let snapshot = store.snapshot();
    let used = snapshot.get::<SegmentMeta>()?.by_collection(BOOKS).count();
    Ok((used, snapshot.get::<QuotaMeta>()?.left(BOOKS)))
}
