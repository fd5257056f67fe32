//! Primary keys: bytes in a [`Column`](crate::Column), and numbers or strings in JSON.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use segmeta_model::DataType;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Fault, Shape};

/// The type of a primary key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    /// Eight little-endian bytes, ordered as a signed number.
    Int64,
    /// UTF-8, ordered bytewise.
    VarChar,
}

impl KeyType {
    /// `None` if a field of this type cannot be a primary key.
    pub fn of(data_type: DataType) -> Option<Self> {
        [Self::Int64, Self::VarChar].into_iter().find(|known| known.data_type() == data_type)
    }

    /// The type of its field.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Int64 => DataType::Int64,
            Self::VarChar => DataType::VarChar,
        }
    }

    /// The shape of a column of such keys.
    pub fn shape(self) -> Shape {
        match self {
            Self::Int64 => Shape::Fixed(8),
            Self::VarChar => Shape::Bytes,
        }
    }

    #[inline]
    pub(crate) fn compare(self, left: &[u8], right: &[u8]) -> Ordering {
        match self {
            Self::Int64 => int64(left).cmp(&int64(right)),
            Self::VarChar => left.cmp(right),
        }
    }
}

#[inline]
fn int64(key: &[u8]) -> Option<i64> {
    key.try_into().ok().map(i64::from_le_bytes)
}

/// A key as JSON holds it.
pub(crate) enum JsonKey<'a> {
    Int64([u8; 8]),
    VarChar(Cow<'a, str>),
}

impl<'a> JsonKey<'a> {
    /// `None` if the bytes are no key of that type.
    pub(crate) fn new(key_type: KeyType, key: &'a [u8]) -> Option<Self> {
        match key_type {
            KeyType::Int64 => key.try_into().ok().map(Self::Int64),
            KeyType::VarChar => str::from_utf8(key).ok().map(|key| Self::VarChar(key.into())),
        }
    }

    pub(crate) fn key_type(&self) -> KeyType {
        match self {
            Self::Int64(_) => KeyType::Int64,
            Self::VarChar(_) => KeyType::VarChar,
        }
    }

    /// Its bytes, if it has the `expected` type.
    pub(crate) fn bytes(&self, expected: KeyType) -> Result<&[u8], Fault> {
        match (self, expected) {
            (Self::Int64(key), KeyType::Int64) => Ok(key),
            (Self::VarChar(key), KeyType::VarChar) => Ok(key.as_bytes()),
            _ => Err(Fault::malformed(format_args!("a key is not of the type {expected:?}"))),
        }
    }
}

impl From<i64> for JsonKey<'_> {
    fn from(key: i64) -> Self {
        Self::Int64(key.to_le_bytes())
    }
}

impl Serialize for JsonKey<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Int64(key) => serializer.serialize_i64(i64::from_le_bytes(*key)),
            Self::VarChar(key) => serializer.serialize_str(key),
        }
    }
}

// By hand, since an untagged enum would build an error for every string.
impl<'de: 'a, 'a> Deserialize<'de> for JsonKey<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = JsonKey<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a 64-bit integer or a string")
    }

    fn visit_i64<E>(self, key: i64) -> Result<Self::Value, E> {
        Ok(key.into())
    }

    fn visit_u64<E: de::Error>(self, key: u64) -> Result<Self::Value, E> {
        i64::try_from(key).map(JsonKey::from).map_err(E::custom)
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(JsonKey::VarChar(key.into()))
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(JsonKey::VarChar(key.to_owned().into()))
    }
}
