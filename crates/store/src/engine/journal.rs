//! The stored form of a commit that is too large for one transaction.
//!
//! Its writes are laid end to end and cut into parts. Each is a key relative to the root, a byte
//! that is 1 for a put and 0 for a delete, and a put's value. Keys and values follow their varint
//! lengths.

use std::collections::BTreeMap;

use buffa::types::{borrow_bytes, decode_bool, encode_bool, encode_bytes};
use segmeta_kv::Write;
use segmeta_model::DecodeError;

use super::Layout;
use super::control::corrupt;
use crate::Result;

pub(super) const PREFIX: &str = "journal/";

fn part_key(layout: &Layout, index: usize) -> Vec<u8> {
    layout.own_key(&format!("{PREFIX}{index:010}"))
}

/// The puts that store `writes`. Each fills a transaction.
pub(super) fn parts(layout: &Layout, writes: &[Write]) -> Vec<Write> {
    let mut bytes = Vec::new();
    for Write { key, value } in writes {
        encode_bytes(layout.relative(key).unwrap_or(key), &mut bytes);
        encode_bool(value.is_some(), &mut bytes);
        value.iter().for_each(|value| encode_bytes(value, &mut bytes));
    }
    let room = layout.payload.max_bytes - Write::delete(part_key(layout, 0)).size();
    bytes
        .chunks(room)
        .enumerate()
        .map(|(index, part)| Write::put(part_key(layout, index), part))
        .collect()
}

/// The writes in the first `count` of the `stored` parts.
pub(super) fn read(
    layout: &Layout,
    stored: &BTreeMap<Vec<u8>, Vec<u8>>,
    count: usize,
) -> Result<Vec<Write>> {
    let mut bytes = Vec::new();
    for key in (0..count).map(|index| part_key(layout, index)) {
        let missing =
            || corrupt(&key, DecodeError::new("this part of a sealed journal is missing"));
        bytes.extend_from_slice(stored.get(&key).ok_or_else(missing)?);
    }
    let next = |input: &mut &[u8]| -> Result<Write, buffa::DecodeError> {
        let key = layout.key(borrow_bytes(input)?);
        let value = if decode_bool(input)? { Some(borrow_bytes(input)?.to_vec()) } else { None };
        Ok(Write { key, value })
    };
    let mut input = &bytes[..];
    let writes: Result<_, _> =
        std::iter::from_fn(|| (!input.is_empty()).then(|| next(&mut input))).collect();
    writes.map_err(|error| corrupt(&layout.own_key(PREFIX), DecodeError::new(error)))
}
