//! Roots in which a crash has left work unfinished.

use std::path::Path;

use anyhow::{Result, ensure};
use segmeta_coordinator::Meta;
use segmeta_coordinator::model::{SegmentId, keys};
use segmeta_coordinator::segment::SegmentMeta;
use segmeta_kv::{FaultyKv, KvExt, Limits, MemoryKv, Write};
use segmeta_kv_rocksdb::RocksKv;

use crate::all_keys;
use crate::history::growing;

/// One commit replaces segments 1 and 2 with 10 to 29, and stops after its first few writes.
pub(crate) async fn commit(kv: &RocksKv) -> Result<()> {
    const ROOT: &str = "half-applied";
    const JOURNAL_PARTS: usize = 2;
    // RocksDB takes a gibibyte without a journal, so the crash is staged in memory.
    let small = MemoryKv::with_limits(Limits { max_writes: 8, max_bytes: 1800 });
    small
        .write_non_atomically(vec![Write::put(format!("{ROOT}/{}", keys::SERVER_ID), "7")])
        .await?;
    let crashing = FaultyKv::new(small.clone());
    let store = Meta::builder().root(ROOT).open(crashing.clone()).await?;
    let (segments, old) = (store.handle::<SegmentMeta>()?, [1, 2].map(SegmentId));
    segments.commit(|tx| old.into_iter().try_for_each(|id| tx.add(growing(id)))).await?;

    crashing.go_down_after(JOURNAL_PARTS + 1);
    let replace = segments.commit(|tx| {
        old.into_iter().try_for_each(|id| tx.remove(id))?;
        (10..30).try_for_each(|id| tx.add(growing(SegmentId(id))))
    });
    replace.await?;
    store.close().await;

    let stored = all_keys(&small).await?;
    let journal = format!("{ROOT}/segmeta/store/journal/");
    let parts = stored.keys().filter(|key| key.starts_with(journal.as_bytes())).count();
    ensure!(parts == JOURNAL_PARTS, "the journal has {parts} parts, so the crash came too late");
    Ok(kv.write_non_atomically(stored.into_iter().map(|(k, v)| Write::put(k, v)).collect()).await?)
}

/// A restore stops once it has set its marker.
pub(crate) async fn restore(kv: &RocksKv, backup: &Path) -> Result<()> {
    let crashing = FaultyKv::new(kv.clone());
    crashing.go_down_after(1);
    let outcome = segmeta_backup::restore(&crashing, "half-restored", backup, |_| ()).await;
    ensure!(outcome.is_err() && crashing.traffic().commits == 1, "the restore gave {outcome:?}");
    Ok(())
}
