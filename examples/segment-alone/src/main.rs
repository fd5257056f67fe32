//! The segment domain by itself: at work on a memory backend, and through a failure on a mock.

use segmeta_segment::kv::{KvError, MemoryKv, MockKv, Revision};
use segmeta_segment::model::{CollectionId, PartitionId, SegmentId, SegmentInfo, SegmentState};
use segmeta_segment::{Error, MetaStore, Result, SegmentMeta};

const BOOKS: CollectionId = CollectionId(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    survive_a_restart().await?;
    survive_a_full_disk().await
}

fn growing(id: i64, channel: &str) -> SegmentInfo {
    SegmentInfo::growing(SegmentId(id), BOOKS, PartitionId(2), channel)
}

async fn survive_a_restart() -> Result<()> {
    let kv = MemoryKv::new();
    let segments = SegmentMeta::open(kv.clone()).await?;
    segments
        .commit(|tx| {
            tx.add(growing(10, "shard-0"))?;
            tx.add(growing(11, "shard-1"))
        })
        .await?;
    segments.commit(|tx| tx.seal(SegmentId(10))).await?;
    segments.close().await;

    let snapshot = SegmentMeta::open(kv).await?.snapshot();
    assert_eq!(snapshot.require(SegmentId(10))?.state(), SegmentState::Sealed);
    assert_eq!(snapshot.require(SegmentId(11))?.state(), SegmentState::Growing);
    for group in snapshot.by_channel_and_partition(BOOKS) {
        for segment in group.iter() {
            println!("{}: segment {} is {}", group.channel, segment.id(), segment.state());
        }
    }
    Ok(())
}

async fn survive_a_full_disk() -> Result<()> {
    let mut kv = MockKv::ready_to_open();
    kv.expect_commit().once().return_const(Err(KvError::OutOfSpace("the disk is full".into())));
    kv.expect_commit().once().return_const(Ok(Revision(2)));
    let segments = SegmentMeta::open(kv).await?;
    let add = || segments.commit(|tx| tx.add(growing(10, "shard-0")));

    let error = add().await.expect_err("the mock refuses the first write");
    assert!(matches!(error, Error::Backend(KvError::OutOfSpace(_))));
    assert!(segments.snapshot().get(SegmentId(10)).is_none());
    println!("a failed commit left no trace: {error}");

    add().await?;
    assert!(segments.snapshot().get(SegmentId(10)).is_some());
    println!("its repeat is stored");
    Ok(())
}
