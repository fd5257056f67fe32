//! The etcd backend of segmeta, for stores that outgrow one machine and for Milvus's own metadata.
//!
//! Building this crate needs `protoc` and its include files.
//!
//! ```no_run
//! use segmeta_kv::{Kv, KvExt, Txn, Write};
//! use segmeta_kv_etcd::{EtcdConfig, EtcdKv};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), segmeta_kv::KvError> {
//! let kv = EtcdKv::connect(EtcdConfig::new(["localhost:2379"])).await?;
//! kv.commit(Txn::new([Write::put("colour", "red")])).await?;
//! assert_eq!(kv.get(b"colour").await?, Some(b"red".to_vec()));
//! # Ok(())
//! # }
//! ```

mod cluster;
mod commit;
mod config;
mod failure;
mod lock;
mod scan;
mod split;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use segmeta_kv::{KeyRange, Kv, KvError, Limits, Lock, LockWait, Pages, Revision, Txn};

use crate::cluster::Cluster;
pub use crate::config::{EtcdConfig, Tls};

/// A connection to an etcd cluster. Clones share it.
///
/// It talks to one member at a time, and moves on to the next when that one fails. A request is
/// sent again only if it reads, or if it is known not to have been applied.
#[derive(Clone, Debug)]
pub struct EtcdKv(Arc<Cluster>);

impl EtcdKv {
    /// Connects, and checks that a member with a leader answers and accepts the credentials.
    pub async fn connect(config: EtcdConfig) -> Result<Self, KvError> {
        let cluster = Cluster::new(config)?;
        cluster.read(|_| async { Ok(()) }).await?;
        Ok(Self(Arc::new(cluster)))
    }
}

#[async_trait]
impl Kv for EtcdKv {
    fn limits(&self) -> Limits {
        commit::limits(&self.0.config)
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        scan::scan(&self.0, ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        self.limits().check(&txn)?;
        commit::commit(&self.0, &txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        watch::watch(&self.0, range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        lock::lock(&self.0, key, wait).await
    }
}
