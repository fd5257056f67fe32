//! Collections, with their databases and partitions, under the keys of Milvus's RootCoord.
//!
//! [`CollectionMeta`] answers queries and [`CollectionEditor`] makes durable changes. Dropping a
//! collection or partition frees its name, and its keys stay until it is removed.
//!
//! ```
//! use segmeta_collection::{CollectionMeta, MetaStore, NewCollection};
//! use segmeta_collection::kv::MemoryKv;
//! use segmeta_collection::model::{CollectionId, DataType, FieldId, FieldSchema, KeyValuePair, PartitionId};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let collections = CollectionMeta::open(MemoryKv::new()).await?;
//! let mut key = FieldSchema::new(FieldId(100), "id", DataType::Int64);
//! key.is_primary_key = true;
//! let mut vector = FieldSchema::new(FieldId(101), "embedding", DataType::FloatVector);
//! vector.type_params.push(KeyValuePair::new("dim", "128"));
//!
//! let (id, shards) = (CollectionId(7), vec!["dml_0_7v0".into()]);
//! let books = NewCollection::new(id, "books", vec![key, vector], shards, PartitionId(8));
//! collections.commit(|tx| tx.add(books)).await?;
//!
//! let snapshot = collections.snapshot();
//! let books = snapshot.by_name("default", "books").expect("it was just created");
//! assert_eq!(books.schema().vector_fields().collect::<Vec<_>>(), [FieldId(101)]);
//! assert!(snapshot.is_partition_live(id, PartitionId(8)));
//! # Ok(())
//! # }
//! ```
//!
//! # What is read
//!
//! - A collection's record may lie under its database or, from before there were databases, under a
//!   key of its own. The first is preferred, and updates go to the key that was read.
//! - Its schema and partitions come from keys of their own, unless the record holds both, as in
//!   Milvus 2.1. Changing such a collection's partitions moves it to the later form.
//! - Keys without a record are not served; see [`CollectionMeta::remnants`].
//! - A tombstone counts as a deleted key. Removals here delete keys for real.
//!
//! # RootCoord's history
//!
//! Through Milvus 2.6, RootCoord also keeps each key's versions under `meta/snapshots/`, and Milvus
//! 2.3.5 loads from those, not from the plain keys. So in a root that has any version, each write
//! here adds one in the same commit: the value, or a tombstone for a delete. A root without history
//! gets none.
//!
//! - Answers come from the plain keys. Of the history, only timestamps are kept in memory, and
//!   nothing is removed from it.
//! - A new version has the clock's time, or is just later than its key's latest. Milvus lets the
//!   latest version win, so this clock must not be ahead of Milvus's when that starts again.
//! - Milvus lists and describes a collection created here, but only assigns channels to its nodes
//!   when it creates a collection itself. Create in Milvus what Milvus is to ingest into.

mod collection;
mod editor;
mod history;
mod meta;
mod new_collection;
mod partitions;
mod rules;
mod schema;

pub use collection::Collection;
pub use editor::CollectionEditor;
pub use meta::{CollectionChange, CollectionMeta};
pub use new_collection::NewCollection;
pub use partitions::DEFAULT_PARTITION;
pub use schema::DEFAULT_DATABASE;
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
