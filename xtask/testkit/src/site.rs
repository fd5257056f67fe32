//! A place to keep a store for the length of a test.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use segmeta_kv::{Kv, Limits, MemoryKv};
use segmeta_kv_rocksdb::RocksKv;
use tempfile::TempDir;

use crate::Etcd;

/// An empty store on one backend. Clones share it, and the last one removes it.
#[derive(Clone)]
pub struct Site(Arc<Place>);

enum Place {
    Memory(MemoryKv),
    Etcd(Etcd),
    RocksDb { open: Mutex<Weak<RocksKv>>, directory: TempDir },
}

impl Site {
    /// In memory, with limits so small that ordinary commits go through the journal.
    pub fn memory() -> Self {
        Self::memory_with(Limits { max_writes: 8, max_bytes: 16 << 10 })
    }

    /// In memory, with these limits.
    pub fn memory_with(limits: Limits) -> Self {
        Self(Arc::new(Place::Memory(MemoryKv::with_limits(limits))))
    }

    /// In a temporary RocksDB directory.
    pub fn rocksdb() -> Self {
        let directory = tempfile::tempdir().expect("a temporary folder");
        Self(Arc::new(Place::RocksDb { open: Mutex::default(), directory }))
    }

    /// On an etcd server of its own.
    pub fn etcd() -> Self {
        Self(Arc::new(Place::Etcd(Etcd::start())))
    }

    /// A connection. RocksDB is opened anew if all earlier ones have been dropped.
    pub async fn kv(&self) -> Arc<dyn Kv> {
        match &*self.0 {
            Place::Memory(kv) => Arc::new(kv.clone()),
            Place::Etcd(etcd) => Arc::new(etcd.kv().await),
            Place::RocksDb { open, directory } => {
                let mut open = open.lock();
                let kv = open
                    .upgrade()
                    .unwrap_or_else(|| Arc::new(RocksKv::open(directory).expect("RocksDB")));
                *open = Arc::downgrade(&kv);
                kv
            }
        }
    }
}
