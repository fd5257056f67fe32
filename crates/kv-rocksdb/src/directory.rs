//! Opens a RocksDB directory.

use std::fs;
use std::path::Path;

use rocksdb::{BlockBasedOptions, DB, DBCompressionType, DBRecoveryMode, Options};
use segmeta_kv::KvError;

/// How often a reader starts again because the owner replaced files meanwhile.
const READ_ATTEMPTS: usize = 20;

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    // Nearly every read is part of a whole scan.
    table.set_block_size(32 << 10);
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    // Any build of the library can open files that use no codec.
    options.set_compression_type(DBCompressionType::None);
    // The default mode would silently drop acknowledged commits after a damaged record.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_keep_log_file_num(4);
    options
}

pub(crate) fn failure(path: &Path, error: &dyn std::fmt::Display) -> KvError {
    KvError::Failed(format!("{}: {error}", path.display()))
}

pub(crate) fn require_store(path: &Path) -> Result<(), KvError> {
    match path.join("CURRENT").try_exists() {
        Ok(true) => Ok(()),
        Err(error) if path.is_dir() => Err(failure(path, &error)),
        _ => Err(KvError::NotAStore(path.to_owned())),
    }
}

pub(crate) fn open(path: &Path) -> Result<DB, KvError> {
    let mut options = options();
    if is_unused(path) {
        options.create_if_missing(true);
    } else {
        require_store(path)?;
    }
    // RocksDB tells its openers within one process apart by path.
    let path = fs::create_dir_all(path)
        .and_then(|()| path.canonicalize())
        .map_err(|error| failure(path, &error))?;
    DB::open(&options, &path).map_err(|error| {
        let holder = match error.as_ref() {
            text if text.contains("lock hold by current process") => "this process",
            text if text.contains("While lock file") => "another process",
            _ => return failure(&path, &error),
        };
        KvError::Locked { name: path.display().to_string(), holder: holder.into() }
    })
}

/// Whether `path` is missing, or holds no more than an interrupted creation leaves.
fn is_unused(path: &Path) -> bool {
    const LEFTOVERS: &[&str] = &["LOCK", "LOG", "IDENTITY", "MANIFEST-000001", "lost+found"];
    let Ok(entries) = fs::read_dir(path) else {
        return !path.exists();
    };
    entries.flatten().all(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        LEFTOVERS.contains(&name.as_str())
            || name.starts_with("LOG.old.")
            || name.ends_with(".dbtmp")
    })
}

/// RocksDB reads the manifest and then the logs. If the owner flushes in between, a log can be
/// missed, so only an open during which the manifest stood still counts.
pub(crate) fn open_read_only(path: &Path) -> Result<DB, KvError> {
    for _ in 0..READ_ATTEMPTS {
        let before = manifest(path);
        let opened = DB::open_for_read_only(&options(), path, false);
        if manifest(path) == before {
            return opened.map_err(|error| failure(path, &error));
        }
    }
    Err(failure(path, &"its owner kept replacing files while it was being read"))
}

/// The current manifest's name and length.
fn manifest(path: &Path) -> Option<(String, u64)> {
    let name = fs::read_to_string(path.join("CURRENT")).ok()?;
    let length = fs::metadata(path.join(name.trim_end())).ok()?.len();
    Some((name, length))
}
