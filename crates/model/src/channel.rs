//! Channel names.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use buffa::types::borrow_str;

use crate::wire::{put_bytes, value};

/// A name is also a folder under `part_stats`, and file systems stop here.
const MAX_BYTES: usize = 255;

/// The name of a virtual channel (a shard of a collection) or of the physical channel under it.
///
/// Clones share the text. Any name can be read; writes call [`check`](Self::check).
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Channel(Option<Arc<str>>);

/// A channel name that would break a key or an object path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the channel name {name:?} {reason}")]
#[non_exhaustive]
pub struct InvalidChannel {
    /// The name.
    pub name: Channel,
    /// What is wrong with it.
    pub reason: &'static str,
}

impl Channel {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    /// Refuses a name that cannot be one component of a key and of a path.
    pub fn check(&self) -> Result<(), InvalidChannel> {
        let reason = match self.as_str() {
            "" => "is empty",
            "." | ".." => "names a folder",
            name if name.len() > MAX_BYTES => "is longer than 255 bytes",
            name if name.contains(['/', '\\']) => "contains a slash",
            name if name.contains(char::is_control) => "contains a control character",
            _ => return Ok(()),
        };
        Err(InvalidChannel { name: self.clone(), reason })
    }

    /// The physical channel and the collection in a name of Milvus's form,
    /// `{physical}_{collection}v{shard}`.
    pub fn parts(&self) -> Option<(&str, crate::CollectionId)> {
        let (physical, rest) = self.rsplit_once('_')?;
        let (collection, shard) = rest.split_once('v')?;
        shard.parse::<u32>().ok()?;
        Some((physical, collection.parse().ok()?))
    }
}

impl From<&str> for Channel {
    fn from(name: &str) -> Self {
        // The empty name is every message's default, and so should cost nothing.
        Self((!name.is_empty()).then(|| name.into()))
    }
}

impl From<String> for Channel {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl Deref for Channel {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

value!(Channel: LengthDelimited, |name, out| put_bytes(name.as_bytes(), out), |input| borrow_str(input)?.into(), |json| json.serialize_str(name));

impl serde::Serialize for Channel {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}
