//! Milvus's segment files, read from and written to memory.
//!
//! Values stay the bytes that Parquet stores, in a [`Column`], so that moving them costs a copy and
//! nothing else. A bad file gives an [`Error`] that names it.
//!
//! | Folder | Type |
//! | --- | --- |
//! | `insert_log` | [`InsertLog`] in storage version 1, [`ColumnGroup`] in version 2, in parts through [`GroupFooter`] |
//! | `delta_log` | [`DeltaLog`] |
//! | `stats_log` | [`KeyStats`] |
//! | `bm25_stats` | [`Bm25Stats`] |
//!
//! ```
//! use segmeta_binlog::{Codec, Column, Field, InsertLog, Limits, Origin};
//! use segmeta_model::{DataType, FieldId, FieldSchema};
//!
//! let field = Field::new(&FieldSchema::new(FieldId(100), "id", DataType::Int64))?;
//! let column = Column::from_int64([30, 10, 20]);
//!
//! // Writing takes the rows in any order.
//! let mut file = Vec::new();
//! InsertLog::write(&mut file, &Origin::default(), &field, &column, &[1, 2, 0], Codec::Auto)?;
//!
//! let log = InsertLog::read("sorted", file.into(), Limits::default())?;
//! assert_eq!(log.column.int64(0), Some(10));
//! # Ok::<(), segmeta_binlog::Error>(())
//! ```

mod bloom;
mod bm25;
mod column;
mod column_group;
mod container;
mod delta;
mod error;
mod field;
mod huge_pages;
mod insert;
mod key;
mod key_stats;
mod payload;
mod spans;

pub use bloom::BloomKind;
pub use bm25::Bm25Stats;
pub use column::{Column, ColumnBuilder, Shape};
pub use column_group::ColumnGroup;
pub use container::Origin;
pub use delta::DeltaLog;
pub use error::{Error, Fault};
pub use field::Field;
pub use huge_pages::prefer_huge_pages;
pub use insert::InsertLog;
pub use key::KeyType;
pub use key_stats::KeyStats;
pub use payload::{Codec, Limits};
pub use spans::{GroupFooter, Span};
