//! A footer, checked for what would exhaust the parquet crate's parser before it sees it.

use std::panic::resume_unwind;
use std::thread;

use buffa::encoding::decode_varint;
use bytes::Bytes;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use crate::Fault;

/// Enough for fifty columns in a file of 4 GiB. A footer takes many times its size once parsed.
const FOOTER_BYTES: usize = 16 << 20;
const SCHEMA_ELEMENTS: u64 = 1024;
/// The parser recurses into a schema, which may nest as deeply as it has elements. One with more
/// than this gets a stack of its own.
const SHALLOW_ELEMENTS: u64 = 32;
const DEEP_STACK_BYTES: usize = 16 << 20;
const MAGIC: &[u8] = b"PAR1";
/// The footer's length and the magic.
pub(crate) const TRAILER_BYTES: usize = 8;

pub(super) fn parse(file: &Bytes) -> Result<ParquetMetaData, Fault> {
    // An encrypted file begins differently too, and should be called encrypted.
    length(file, file.len() as u64)?;
    check_start(file)?;
    parse_tail(file, file.len() as u64)
}

pub(crate) fn check_start(head: &[u8]) -> Result<(), Fault> {
    if head.starts_with(MAGIC) { Ok(()) } else { Err(not_parquet()) }
}

fn not_parquet() -> Fault {
    Fault::malformed("it does not begin and end as Parquet does")
}

/// The footer's length without the trailer, from a file's last bytes.
pub(crate) fn length(tail: &[u8], file_bytes: u64) -> Result<usize, Fault> {
    if tail.ends_with(b"PARE") {
        return Err(Fault::Encrypted);
    }
    let length = tail.strip_suffix(MAGIC).and_then(<[u8]>::last_chunk).ok_or_else(not_parquet)?;
    let body = file_bytes.checked_sub((MAGIC.len() + TRAILER_BYTES) as u64);
    let length = u32::from_le_bytes(*length) as usize;
    if length as u64 > body.ok_or_else(not_parquet)?.min(FOOTER_BYTES as u64) {
        return Err(Fault::malformed(format_args!("its footer claims {length} bytes")));
    }
    Ok(length)
}

/// The footer in a file's last bytes, once its row counts are seen to agree.
pub(crate) fn parse_tail(tail: &Bytes, file_bytes: u64) -> Result<ParquetMetaData, Fault> {
    let metadata = decode(tail, length(tail, file_bytes)?)?;
    let rows = metadata.file_metadata().num_rows();
    let mut counts = metadata.row_groups().iter().map(|group| group.num_rows());
    if counts.clone().chain([rows]).any(|count| count < 0) {
        return Err(Fault::malformed("a row count is negative"));
    }
    if counts.try_fold(0, i64::checked_add) != Some(rows) {
        return Err(Fault::malformed(format_args!("its row groups do not add up to {rows} rows")));
    }
    Ok(metadata)
}

fn decode(tail: &Bytes, length: usize) -> Result<ParquetMetaData, Fault> {
    let start = tail.len().checked_sub(length + TRAILER_BYTES).ok_or(Fault::Truncated)?;
    let parse = || Ok(ParquetMetaDataReader::new().parse_and_finish(tail)?);
    match schema_elements(&tail[start..start + length]) {
        Some(..=SHALLOW_ELEMENTS) => parse(),
        Some(..=SCHEMA_ELEMENTS) => thread::scope(|scope| {
            let parser =
                thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, parse);
            parser.map_err(Fault::malformed)?.join().unwrap_or_else(|panic| resume_unwind(panic))
        }),
        Some(count) => Err(Fault::Unsupported(format!("a schema of {count} elements"))),
        None => Err(Fault::malformed("its footer does not begin with a version and a schema")),
    }
}

/// In Thrift's compact form: field 1, a one-byte integer, and then field 2, a list.
fn schema_elements(footer: &[u8]) -> Option<u64> {
    match footer {
        [0x15, 0..0x80, 0x19, 0xf0..=0xff, length @ ..] => decode_varint(&mut &*length).ok(),
        [0x15, 0..0x80, 0x19, short, ..] => Some(u64::from(short >> 4)),
        _ => None,
    }
}
