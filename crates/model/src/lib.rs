//! Typed ids, timestamps, and the messages that Milvus stores.
//!
//! Every message is a plain struct. [`Stored`] turns it to and from Milvus's protobuf bytes, and
//! keeps the fields and enum numbers that this version does not know. [`serde::Serialize`] gives a
//! readable form: snake_case keys, 64-bit integers as strings, enums by Milvus's names and bytes as
//! base64. That form leaves out default values and unknown fields, so it is no backup.
//!
//! Messages gain fields as Milvus does, so end a literal with `..Default::default()` and a pattern
//! with `..`. The enums are open: each is a number, with a constant for every value that we know.
//!
//! ```
//! use segmeta_model::{SegmentId, SegmentInfo, SegmentState, Stored};
//!
//! let segment = SegmentInfo { id: SegmentId(7), state: SegmentState::Flushed, ..Default::default() };
//!
//! assert_eq!(SegmentInfo::decode(&segment.encode())?, segment);
//! assert_eq!(serde_json::to_string(&segment)?, r#"{"id":"7","state":"Flushed"}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod channel;
mod enums;
mod ids;
pub mod keys;
mod messages;
mod time;
mod wire;

pub use channel::{Channel, InvalidChannel};
pub use enums::*;
pub use ids::*;
pub use messages::*;
pub use time::{Clock, ManualClock, SystemClock, Timestamp, UnixNanos, UnixSeconds};
pub use wire::{Blob, DecodeError, Stored, UnknownFields};
#[doc(hidden)]
pub use wire::{put_varint, write_delimited};
