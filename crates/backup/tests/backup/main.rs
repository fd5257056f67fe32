//! Backups, dumps and restores, on every backend.

mod files;
mod million;
mod restores;
mod scans;

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::TryStreamExt;
use segmeta_kv::{KeyRange, Kv, KvExt, MemoryKv, Write};
use tempfile::TempDir;

const ROOT: &str = "by-dev";

/// The unleased keys under `root`, relative to it. Nobody may be writing.
async fn contents(kv: &dyn Kv, root: &str) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let pages = kv.scan(vec![KeyRange::prefix(format!("{root}/"))]).await.unwrap();
    let pages: Vec<_> = pages.try_collect().await.unwrap();
    let entries = pages.iter().flat_map(|page| page.iter()).filter(|entry| !entry.leased);
    entries.map(|it| (it.key[root.len() + 1..].to_vec(), it.value.unwrap().to_vec())).collect()
}

fn numbered(count: usize) -> Vec<Write> {
    let put = |n: usize| Write::put(format!("{ROOT}/meta/n/{n:06}"), n.to_string().repeat(n % 7));
    (0..count).map(put).collect()
}

fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("backup");
    (folder, file)
}

async fn backup_of(writes: Vec<Write>) -> (MemoryKv, TempDir, PathBuf) {
    let (kv, (folder, file)) = (MemoryKv::new(), scratch());
    kv.write_non_atomically(writes).await.unwrap();
    segmeta_backup::backup(&kv, ROOT, &file, |_| ()).await.unwrap();
    (kv, folder, file)
}
