//! Words an error for the operator.

use std::any::Any;

use anyhow::anyhow;
use segmeta_backup::BackupError;
use segmeta_kv::KvError;
use segmeta_repair::RepairError;
use segmeta_store::Error;

/// The error, those of its causes that it does not quote already, and what to do next.
pub(crate) fn explain(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    match advice(error) {
        Some(advice) => format!("{text}; {advice}"),
        None => text,
    }
}

/// Makes an error of a panic that nothing caught.
pub(crate) fn internal_error(panic: &(dyn Any + Send)) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    anyhow!("a bug in segmeta: {}", text.or(panic.downcast_ref().copied()).unwrap_or("no message"))
}

/// The libraries know no commands, so their errors cannot name any.
fn advice(error: &anyhow::Error) -> Option<&'static str> {
    let in_store = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(BackupError::Store(error)), _) | (_, Some(RepairError::Store(error))) => Some(error),
        _ => error.downcast_ref(),
    };
    let in_backend = match in_store {
        Some(Error::Corrupt { .. }) => return Some("`segmeta check` lists all such keys"),
        Some(Error::HalfRestored { .. }) => return Some("do not start Milvus until it succeeds"),
        Some(Error::JournalConflict { .. }) => {
            return Some("`segmeta repair --discard-journal` lists them");
        }
        Some(Error::Backend(error)) => error,
        _ => error.downcast_ref()?,
    };
    match in_backend {
        KvError::NotAStore(path) if !path.exists() => Some("there is no such file or directory"),
        KvError::NotAStore(_) => Some(
            "--store takes a RocksDB directory (for `restore`, also a new or empty one), a backup, \
             a dump or etcd://HOST:PORT",
        ),
        KvError::OutOfSpace(_) => {
            Some("for etcd, use etcdctl's `compact`, `defrag` and `alarm disarm`, in that order")
        }
        _ => None,
    }
}
