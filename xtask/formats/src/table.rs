//! Keeps this machine out of a RocksDB directory.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use rocksdb::{BottommostLevelCompaction, Cache, CompactOptions, DB, Env, Options};

const HOST_PROPERTY: &[u8] = b"host.identity";

/// Turns the write-ahead log into a table file, as the next open would and with the backend's own
/// options, but without the host name that RocksDB puts into it.
pub(crate) fn flush_without_host_name(store: &Path) -> Result<()> {
    let cache = Cache::new_lru_cache(1 << 20);
    let (mut options, families) = Options::load_latest(store, Env::new()?, false, cache)?;
    let options = options.get_options_from_string("db_host_id=")?;
    let db = DB::open_cf_descriptors(&options, store, families)?;
    // The backend would otherwise rewrite the table, to drop its deletes.
    let mut whole = CompactOptions::default();
    whole.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
    db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &whole);
    Ok(())
}

/// Leaves out the files that RocksDB makes anew on opening.
pub(crate) fn copy_data_files(store: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(store)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !["LOG", "LOCK", "IDENTITY", "OPTIONS"].iter().any(|kind| name.starts_with(kind)) {
            let bytes = fs::read(store.join(&name))?;
            let names_host = bytes.windows(HOST_PROPERTY.len()).any(|it| it == HOST_PROPERTY);
            ensure!(!names_host, "{name} holds this machine's name");
            fs::write(to.join(&name), bytes)?;
        }
    }
    Ok(())
}
