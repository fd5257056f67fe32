//! Statistics logs: which primary keys a segment may hold.

use segmeta_model::{DataType, FieldId, LogId};
use serde::{Deserialize, Deserializer, Serialize};

use crate::bloom::{Bloom, StoredBloom};
use crate::key::JsonKey;
use crate::{BloomKind, Error, Fault, KeyType};

const ALWAYS_TRUE: i32 = 2;
const BASIC: i32 = 3;
const BLOCKED: i32 = 4;

/// The bounds of some primary keys, and a bloom filter of them. Milvus routes deletes by it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyStats {
    field: FieldId,
    key_type: KeyType,
    bounds: Option<[Vec<u8>; 2]>,
    bloom: Option<Bloom>,
}

/// In the order that Milvus writes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<'a> {
    #[serde(rename = "fieldID")]
    field_id: i64,
    /// Obsolete, but Milvus panics without it.
    max: Option<i64>,
    min: Option<i64>,
    bf_type: Option<i32>,
    bf: Option<StoredBloom>,
    pk_type: Option<i32>,
    /// Absent in old files, and null if there are no keys.
    #[serde(borrow, default, deserialize_with = "present")]
    max_pk: Option<Option<JsonKey<'a>>>,
    #[serde(borrow, default, deserialize_with = "present")]
    min_pk: Option<Option<JsonKey<'a>>>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl KeyStats {
    /// The id of the log that holds all of a segment's statistics, and so replaces its other logs.
    pub const COMPOUND_LOG: LogId = LogId(1);

    /// Statistics of no keys, whose filter will err once in a thousand when it holds `capacity`.
    pub fn new(field: FieldId, key_type: KeyType, kind: BloomKind, capacity: usize) -> Self {
        Self { field, key_type, bounds: None, bloom: Some(Bloom::new(kind, capacity)) }
    }

    /// Reads the single or compound log that errors will call `name`.
    pub fn read(name: &str, file: &[u8]) -> Result<Vec<Self>, Error> {
        let stored: Result<Vec<Stored<'_>>, _> = if file.trim_ascii_start().starts_with(b"[") {
            serde_json::from_slice(file)
        } else {
            serde_json::from_slice(file).map(|single| vec![single])
        };
        stored
            .map_err(
                |error| if error.is_eof() { Fault::Truncated } else { Fault::malformed(error) },
            )
            .and_then(|stored| stored.into_iter().map(Self::load).collect())
            .map_err(|fault| fault.reading(name))
    }

    /// The primary key's field.
    pub fn field(&self) -> FieldId {
        self.field
    }

    /// The type of the keys.
    pub fn key_type(&self) -> KeyType {
        self.key_type
    }

    /// The kind of its filter; `None` for the one that passes every key.
    pub fn bloom_kind(&self) -> Option<BloomKind> {
        self.bloom.as_ref().map(Bloom::kind)
    }

    /// The lowest and the highest key, if there is any.
    pub fn bounds(&self) -> Option<(&[u8], &[u8])> {
        self.bounds.as_ref().map(|[lowest, highest]| (&lowest[..], &highest[..]))
    }

    /// Adds a key. Bytes of a length that no key of the type has are ignored.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) {
        if !self.key_type.shape().admits(key) {
            return;
        }
        let [lowest, highest] = self.bounds.get_or_insert_with(|| [key.into(), key.into()]);
        if self.key_type.compare(key, highest).is_gt() {
            key.clone_into(highest);
        } else if self.key_type.compare(key, lowest).is_lt() {
            key.clone_into(lowest);
        }
        if let Some(bloom) = &mut self.bloom {
            bloom.insert(key);
        }
    }

    /// Whether `key` lies within the bounds and passes the filter, as every inserted key does.
    pub fn may_contain(&self, key: &[u8]) -> bool {
        let is_ordered = |left, right| self.key_type.compare(left, right).is_le();
        self.bounds().is_some_and(|(low, high)| is_ordered(low, key) && is_ordered(key, high))
            && self.bloom.as_ref().is_none_or(|bloom| bloom.may_contain(key))
    }

    /// A single log, for any id but [`COMPOUND_LOG`](Self::COMPOUND_LOG).
    pub fn encode(&self) -> Vec<u8> {
        to_json(&self.store())
    }

    /// The log to store as [`COMPOUND_LOG`](Self::COMPOUND_LOG).
    pub fn encode_compound(all: &[Self]) -> Vec<u8> {
        to_json(&all.iter().map(Self::store).collect::<Vec<_>>())
    }

    fn store(&self) -> Stored<'_> {
        // JSON cannot hold a key that is not UTF-8, so the bounds then take in every string.
        let bound = |key, widest: &'static str| {
            JsonKey::new(self.key_type, key).unwrap_or(JsonKey::VarChar(widest.into()))
        };
        Stored {
            field_id: self.field.0,
            max: Some(0),
            min: Some(0),
            bf_type: Some(match self.bloom_kind() {
                None => ALWAYS_TRUE,
                Some(BloomKind::Basic) => BASIC,
                Some(BloomKind::Blocked) => BLOCKED,
            }),
            bf: self.bloom.as_ref().map(Bloom::store),
            pk_type: Some(self.key_type.data_type().0),
            max_pk: Some(self.bounds().map(|(_, highest)| bound(highest, "\u{10ffff}\u{10ffff}"))),
            min_pk: Some(self.bounds().map(|(lowest, _)| bound(lowest, ""))),
        }
    }

    fn load(stored: Stored<'_>) -> Result<Self, Fault> {
        let data_type = stored.pk_type.map_or(DataType::Int64, DataType);
        let key_type = KeyType::of(data_type)
            .ok_or_else(|| Fault::Unsupported(format!("a key of the type {data_type}")))?;
        let obsolete = |bound: Option<i64>| bound.map(|bound| Some(bound.into()));
        let bounds = match (
            stored.min_pk.or(obsolete(stored.min)),
            stored.max_pk.or(obsolete(stored.max)),
        ) {
            (Some(Some(lowest)), Some(Some(highest))) => {
                Some([lowest.bytes(key_type)?.into(), highest.bytes(key_type)?.into()])
            }
            (Some(None), Some(None)) => None,
            _ => return Err(Fault::malformed("it lacks a bound of its keys")),
        };
        let kind = match stored.bf_type.unwrap_or(BASIC) {
            ALWAYS_TRUE => None,
            BASIC => Some(BloomKind::Basic),
            BLOCKED => Some(BloomKind::Blocked),
            other => return Err(Fault::Unsupported(format!("the bloom filter type {other}"))),
        };
        let bloom = match kind.zip(stored.bf).map(|(kind, bloom)| Bloom::load(kind, bloom)) {
            // Sizing a filter for no keys divides by zero, and nothing depends on the outcome.
            Some(Err(_)) if bounds.is_none() => kind.map(|kind| Bloom::new(kind, 0)),
            bloom => bloom.transpose()?,
        };
        Ok(Self { field: FieldId(stored.field_id), key_type, bounds, bloom })
    }
}

fn to_json(stored: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(stored).expect("numbers and strings are always JSON")
}
