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

pub(super) fn parse(file: &Bytes) -> Result<ParquetMetaData, Fault> {
    if file.ends_with(b"PARE") {
        return Err(Fault::Encrypted);
    }
    let (body, length) = file
        .strip_prefix(b"PAR1")
        .and_then(|rest| rest.strip_suffix(b"PAR1")?.split_last_chunk())
        .ok_or_else(|| Fault::malformed("it does not begin and end as Parquet does"))?;
    let length = u32::from_le_bytes(*length) as usize;
    if length > body.len().min(FOOTER_BYTES) {
        return Err(Fault::malformed(format_args!("its footer claims {length} bytes")));
    }
    let parse = || Ok(ParquetMetaDataReader::new().parse_and_finish(file)?);
    match schema_elements(&body[body.len() - length..]) {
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
