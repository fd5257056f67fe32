//! Partition stats: what each clustering found out about one channel of one partition, and which
//! version of that queries should use.
//!
//! [`PartitionStatsMeta`] answers queries and [`PartitionStatsEditor`] makes durable changes. No
//! update leaves the current version naming stats that are gone.
//!
//! ```
//! use segmeta_partition_stats::kv::MemoryKv;
//! use segmeta_partition_stats::model::{CollectionId, PartitionId, PartitionStatsInfo, PlanId};
//! use segmeta_partition_stats::{MetaStore, PartitionStatsMeta, StatsGroup};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let stats = PartitionStatsMeta::open(MemoryKv::new()).await?;
//! let group = StatsGroup::new(CollectionId(1), PartitionId(2), "dml_0_1v0");
//!
//! for version in [PlanId(7), PlanId(9)] {
//!     let info = PartitionStatsInfo {
//!         collection_id: group.collection,
//!         partition_id: group.partition,
//!         vchannel: group.channel.clone(),
//!         version,
//!         ..Default::default()
//!     };
//!     stats
//!         .commit(|tx| {
//!             tx.add(info)?;
//!             tx.set_current(&group, version)
//!         })
//!         .await?;
//! }
//!
//! stats.commit(|tx| tx.remove(&group, PlanId(9))).await?;
//! assert_eq!(stats.snapshot().current_version(&group), Some(PlanId(7)));
//! # Ok(())
//! # }
//! ```

mod editor;
mod group;
mod meta;
mod rules;
mod schema;

pub use editor::PartitionStatsEditor;
pub use group::StatsGroup;
pub use meta::{PartitionStatsChange, PartitionStatsMeta};
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
