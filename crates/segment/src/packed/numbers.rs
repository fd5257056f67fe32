//! Six small numbers in few bytes: their lengths, four bits each, and then their bytes.
//!
//! Varints are no shorter, and their branch on every byte made up an eighth of a load.

const COUNT: usize = 6;
const HEADER_BYTES: usize = COUNT / 2;

pub(super) fn put(numbers: [i64; COUNT], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES + 8 * COUNT]);
    let (room, mut end, mut lengths) = (&mut out[start..], HEADER_BYTES, 0);
    for (index, number) in numbers.into_iter().enumerate() {
        // Zigzag, so that small negative numbers stay short.
        let bits = (number << 1 ^ number >> 63) as u64;
        let length = bits.bit_width().div_ceil(8);
        room[end..end + 8].copy_from_slice(&bits.to_le_bytes());
        end += length as usize;
        lengths |= length << (4 * index);
    }
    room[..HEADER_BYTES].copy_from_slice(&lengths.to_le_bytes()[..HEADER_BYTES]);
    out.truncate(start + end);
}

/// Reads what [`put`] wrote.
#[inline]
pub(super) fn take(input: &mut &[u8]) -> [i64; COUNT] {
    let lengths = word(input);
    *input = &input[HEADER_BYTES..];
    std::array::from_fn(|index| {
        let length = (lengths >> (4 * index)) as usize % 16;
        let bits = word(input) & ((1u128 << (8 * length)) - 1) as u64;
        *input = &input[length..];
        (bits >> 1) as i64 ^ -((bits & 1) as i64)
    })
}

/// The first eight bytes, or as many as there are.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(whole) => u64::from_le_bytes(*whole),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
