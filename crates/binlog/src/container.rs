//! The envelope of insert and delta logs in storage version 1: a magic number, a descriptor event,
//! and data events that each hold a whole Parquet file.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes};
use segmeta_model::{
    Clock, CollectionId, DataType, FieldId, PartitionId, SegmentId, SystemClock, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::Fault;

const MAGIC: u32 = 0x00FF_FABC;
const EVENT_HEADER_BYTES: usize = 17;
/// The sizes of the fixed part of each of the eight kinds of event.
const FIXED_PARTS: [u8; 8] = [52, 16, 16, 16, 16, 16, 16, 16];

/// The kinds of event that we read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Descriptor = 0,
    Insert = 1,
    Delete = 2,
}

/// Whose rows a log holds, as its header says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The collection.
    pub collection: CollectionId,
    /// The partition.
    pub partition: PartitionId,
    /// The segment.
    pub segment: SegmentId,
    /// The earliest and latest timestamp of its rows. Milvus's compactions leave both zero.
    pub times: RangeInclusive<Timestamp>,
}

impl Default for Origin {
    fn default() -> Self {
        let (collection, partition, segment) = Default::default();
        Self { collection, partition, segment, times: Timestamp(0)..=Timestamp(0) }
    }
}

pub(crate) struct Descriptor {
    pub(crate) origin: Origin,
    pub(crate) field: FieldId,
    pub(crate) data_type: DataType,
    pub(crate) extras: Extras,
}

/// In the order of their names, as Milvus writes them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Extras {
    #[serde(skip_serializing)]
    pub(crate) edek: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) nullable: Option<bool>,
    pub(crate) original_size: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<String>,
}

/// The descriptor of `file`, and the payload of each data event, all of which must be of `kind`.
pub(crate) fn read(mut file: Bytes, kind: Event) -> Result<(Descriptor, Vec<Bytes>), Fault> {
    if file.try_get_u32_le()? != MAGIC {
        return Err(Fault::malformed("it does not begin as a Milvus log does"));
    }
    let mut body = next_event(&mut file, Event::Descriptor)?;
    let mut id = || body.try_get_i64_le();
    let (collection, partition, segment, field) =
        (id()?.into(), id()?.into(), id()?.into(), id()?.into());
    let times = Timestamp(body.try_get_u64_le()?)..=Timestamp(body.try_get_u64_le()?);
    let data_type = DataType(body.try_get_i32_le()?);
    take(&mut body, FIXED_PARTS.len())?;
    let length = body.try_get_u32_le()? as usize;
    let extras: Extras =
        serde_json::from_slice(&take(&mut body, length)?).map_err(Fault::malformed)?;
    if extras.edek.is_some() {
        return Err(Fault::Encrypted);
    }
    let mut payloads = Vec::new();
    while payloads.is_empty() || !file.is_empty() {
        let mut body = next_event(&mut file, kind)?;
        take(&mut body, FIXED_PARTS[kind as usize].into())?;
        payloads.push(body);
    }
    Ok((
        Descriptor {
            origin: Origin { collection, partition, segment, times },
            field,
            data_type,
            extras,
        },
        payloads,
    ))
}

/// Steps by the event's length. Its next offset is -1 in files that a compaction wrote.
fn next_event(file: &mut Bytes, kind: Event) -> Result<Bytes, Fault> {
    let mut header = take(file, EVENT_HEADER_BYTES)?;
    let (_written_at, found, length) = (header.get_u64_le(), header.get_u8(), header.get_u32_le());
    if found != kind as u8 {
        return Err(Fault::malformed(format_args!(
            "it has an event of type {found} in place of the {kind:?} event"
        )));
    }
    take(
        file,
        (length as usize)
            .checked_sub(EVENT_HEADER_BYTES)
            .ok_or_else(|| Fault::malformed("an event is shorter than its header"))?,
    )
}

fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes, Fault> {
    if length <= bytes.len() { Ok(bytes.split_to(length)) } else { Err(Fault::Truncated) }
}

/// Replaces the contents of `out` by a log with one data event, as Milvus's readers need.
pub(crate) fn write(
    out: &mut Vec<u8>,
    descriptor: &Descriptor,
    kind: Event,
    payload: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let Descriptor { origin, field, data_type, extras } = descriptor;
    let put_times = |out: &mut Vec<u8>| {
        [origin.times.start(), origin.times.end()]
            .into_iter()
            .for_each(|time| out.put_u64_le(time.0))
    };
    out.clear();
    out.put_u32_le(MAGIC);
    write_event(out, Event::Descriptor, |out| {
        [origin.collection.0, origin.partition.0, origin.segment.0, field.0]
            .into_iter()
            .for_each(|id| out.put_i64_le(id));
        put_times(out);
        out.put_i32_le(data_type.0);
        out.put_slice(&FIXED_PARTS);
        let extras = serde_json::to_vec(extras).map_err(Fault::malformed)?;
        out.put_u32_le(extras.len() as u32);
        out.put_slice(&extras);
        Ok(())
    })?;
    write_event(out, kind, |out| {
        put_times(out);
        payload(out)
    })
}

fn write_event(
    out: &mut Vec<u8>,
    kind: Event,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let start = out.len();
    out.put_bytes(0, EVENT_HEADER_BYTES);
    body(out)?;
    let end = i32::try_from(out.len())
        .map_err(|_| Fault::TooLarge { limit: i32::MAX as usize, unit: "bytes" })?;
    let mut header = &mut out[start..];
    header.put_u64_le(SystemClock.now().timestamp().0);
    header.put_u8(kind as u8);
    header.put_i32_le(end - start as i32);
    header.put_i32_le(end);
    Ok(())
}
