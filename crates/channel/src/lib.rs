//! Channels: where each one can be resumed, and whether it is live or dropped.
//!
//! [`ChannelMeta`] answers queries and [`ChannelEditor`] makes durable changes. A checkpoint only
//! moves forwards, and a dropped channel stays dropped until it is removed. Flags are held in memory
//! like everything else, so a store error can never read as "no such channel".
//!
//! ```
//! use segmeta_channel::{ChannelMeta, MetaStore};
//! use segmeta_channel::kv::MemoryKv;
//! use segmeta_channel::model::{Channel, MsgPosition, Timestamp};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let channels = ChannelMeta::open(MemoryKv::new()).await?;
//! let shard = Channel::from("dml_0_7v0");
//! let at = |time| MsgPosition::new(shard.clone(), "offset", Timestamp(time));
//!
//! channels.commit(|tx| tx.add(&shard)).await?;
//! channels.commit(|tx| tx.advance_checkpoints([at(20), at(10)])).await?;
//! assert_eq!(channels.snapshot().checkpoint(&shard), Some(&at(20)));
//!
//! channels.commit(|tx| tx.drop_channel(&shard)).await?;
//! channels.commit(|tx| tx.advance_checkpoint(at(30))).await?;
//! assert_eq!(channels.snapshot().checkpoint(&shard), None);
//! # Ok(())
//! # }
//! ```

mod editor;
mod meta;
mod rules;
mod schema;

pub use editor::ChannelEditor;
pub use meta::ChannelMeta;
pub use schema::{ChannelFlag, ChannelStatus};
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
