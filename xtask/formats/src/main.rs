//! Writes a sample of each format that this version stores into a new folder, for later versions to
//! be tested on. `testdata/format-1/README.md` describes the files.

mod history;
mod interrupted;
mod table;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use segmeta_coordinator::object_store::ObjectStoreExt;
use segmeta_coordinator::object_store::memory::InMemory;
use segmeta_coordinator::store::DEFAULT_ROOT;
use segmeta_coordinator::{Config, Meta};
use segmeta_kv::{Entry, KeyRange, Kv, KvExt, MockKv, Page, Revision};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_repair::Plan;

const TOKEN_FILE: &str = "segmeta-adoption";

type Keys = BTreeMap<Vec<u8>, Vec<u8>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let [folder] = &arguments[..] else { bail!("usage: segmeta-formats NEW_FOLDER") };
    fs::create_dir(folder).with_context(|| {
        format!("cannot create {}; samples are never written over", folder.display())
    })?;
    let (scratch, objects) = (tempfile::tempdir()?, InMemory::new());
    history::write(RocksKv::open(&scratch)?, &objects).await?;
    fs::write(folder.join(TOKEN_FILE), objects.get(&TOKEN_FILE.into()).await?.bytes().await?)?;
    table::flush_without_host_name(scratch.path())?;

    // What follows stays in the write-ahead log.
    let (kv, backup) = (RocksKv::open(&scratch)?, folder.join("store.backup"));
    let before = all_keys(&kv).await?;
    repair(&kv, &folder.join("repair.undo")).await?;
    let source = overtaken_scan(&before, &all_keys(&kv).await?);
    segmeta_backup::backup(&source, DEFAULT_ROOT, &backup, |_| ()).await?;
    interrupted::commit(&kv).await?;
    interrupted::restore(&kv, &backup).await?;
    drop(kv);
    table::copy_data_files(scratch.path(), &folder.join("rocksdb"))
}

async fn all_keys(kv: &dyn Kv) -> Result<Keys> {
    Ok(kv.read(KeyRange::prefix("")).await?)
}

async fn repair(kv: &RocksKv, undo_file: &Path) -> Result<()> {
    let meta = Meta::new(Meta::builder().open_read_only(kv.clone()).await?, Config::default())?;
    Ok(Plan::remove_segments(&meta, &history::UNWANTED)?.apply(kv.clone(), undo_file).await?)
}

/// The scan that etcd gives beside an owner when it compacts midway. Only that puts every kind of
/// entry into a backup.
fn overtaken_scan(before: &Keys, after: &Keys) -> MockKv {
    let (mut keys, mut changes) = (Page::of_keys(Revision(41)), Page::of_changes(Revision(42)));
    for (key, value) in before {
        keys.push(Entry { key, value: Some(value), leased: false });
        if after.get(key) != Some(value) {
            changes.push(Entry { key, value: after.get(key).map(Vec::as_slice), leased: false });
        }
    }
    let holder = br#"process 1 on "example""#;
    keys.push(Entry { key: b"by-dev/segmeta/store/owner", value: Some(holder), leased: true });
    let mut source = MockKv::new();
    source.expect_scan().return_once(|_| Ok(stream::iter([Ok(keys), Ok(changes)]).boxed()));
    source
}
