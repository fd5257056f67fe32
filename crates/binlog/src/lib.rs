//! Milvus's segment files, read from and written to memory.
//!
//! Values stay the bytes that Parquet stores, in a [`Column`], so that moving them costs a copy and
//! nothing else. A bad file gives an [`Error`] that names it.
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

mod column;
mod column_group;
mod container;
mod error;
mod field;
mod insert;
mod payload;

pub use column::{Column, ColumnBuilder, Shape};
pub use column_group::ColumnGroup;
pub use container::Origin;
pub use error::{Error, Fault};
pub use field::Field;
pub use insert::InsertLog;
pub use payload::{Codec, Limits};
