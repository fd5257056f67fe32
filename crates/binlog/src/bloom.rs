//! Milvus's two bloom filters, bit for bit.

use std::f64::consts::LN_2;
use std::hash::Hasher as _;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use serde::{Deserialize, Serialize};

use crate::Fault;

const FALSE_POSITIVE_RATE: f64 = 0.001;
/// What a blocked filter needs for that rate.
const BLOCKED_BITS_PER_KEY: u64 = 17;
const BLOCK_BITS: u64 = 512;
const BLOCK_BYTES: usize = 64;
/// A filter for a single key has 355. Without a bound, a file could make each test take hours.
const MOST_PROBES: u64 = 4096;

/// The layout and hash of a bloom filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BloomKind {
    /// One array of bits and MurmurHash3. Every Milvus reads it.
    Basic,
    /// Blocks of 512 bits and XXH3: the default from Milvus 2.5. Milvus 2.3 hangs on it.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bloom {
    kind: BloomKind,
    bits: u64,
    probes: u64,
    words: Vec<u64>,
}

/// A filter as JSON holds it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredBloom {
    #[serde(skip_serializing_if = "Option::is_none")]
    m: Option<u64>,
    #[serde(default)]
    k: u64,
    b: Option<StoredBits>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredBits {
    Whole(String),
    Blocks(Vec<String>),
}

impl Bloom {
    pub(crate) fn new(kind: BloomKind, capacity: usize) -> Self {
        // No segment has more rows, and a fuller filter only errs on the safe side.
        let keys = (capacity as u64).clamp(1, 1 << 28);
        let bits = match kind {
            BloomKind::Basic => {
                (-(keys as f64) * FALSE_POSITIVE_RATE.ln() / (LN_2 * LN_2)).ceil() as u64
            }
            BloomKind::Blocked => (BLOCKED_BITS_PER_KEY * keys).next_multiple_of(BLOCK_BITS),
        };
        let probes = (LN_2 * bits as f64 / keys as f64).ceil() as u64;
        Self { kind, bits, probes, words: vec![0; bits.div_ceil(64) as usize] }
    }

    pub(crate) fn kind(&self) -> BloomKind {
        self.kind
    }

    #[inline]
    pub(crate) fn insert(&mut self, key: &[u8]) {
        probe(self.kind, self.bits, self.probes, key, |word, mask| self.words[word] |= mask);
    }

    pub(crate) fn may_contain(&self, key: &[u8]) -> bool {
        let mut missing = 0;
        probe(self.kind, self.bits, self.probes, key, |word, mask| {
            missing |= mask & !self.words[word];
        });
        missing == 0
    }

    pub(crate) fn store(&self) -> StoredBloom {
        let (m, b) = match self.kind {
            BloomKind::Basic => {
                let words = [&self.bits].into_iter().chain(&self.words);
                let bytes: Vec<u8> = words.flat_map(|word| word.to_be_bytes()).collect();
                (Some(self.bits), StoredBits::Whole(URL_SAFE.encode(bytes)))
            }
            BloomKind::Blocked => {
                let bytes: Vec<u8> =
                    self.words.iter().flat_map(|word| word.to_le_bytes()).collect();
                let blocks = bytes.chunks(BLOCK_BYTES).map(|block| URL_SAFE.encode(block));
                (None, StoredBits::Blocks(blocks.collect()))
            }
        };
        StoredBloom { m, k: self.probes, b: Some(b) }
    }

    /// Sizes the filter by the bits that are there, never by the number that it claims.
    pub(crate) fn load(kind: BloomKind, stored: StoredBloom) -> Result<Self, Fault> {
        let damaged = || Fault::malformed("its bloom filter is damaged");
        let decode = |text: &str| URL_SAFE.decode(text).map_err(|_| damaged());
        let (bits, words): (u64, Vec<u64>) = match (kind, stored.b) {
            (BloomKind::Basic, Some(StoredBits::Whole(text))) => match decode(&text)?.as_chunks() {
                ([bits, words @ ..], []) if stored.m == Some(u64::from_be_bytes(*bits)) => (
                    u64::from_be_bytes(*bits),
                    words.iter().copied().map(u64::from_be_bytes).collect(),
                ),
                _ => return Err(damaged()),
            },
            (BloomKind::Blocked, Some(StoredBits::Blocks(blocks))) => {
                let mut words = Vec::new();
                for block in &blocks {
                    let block: [u8; BLOCK_BYTES] =
                        decode(block)?.try_into().map_err(|_| damaged())?;
                    words.extend(block.as_chunks().0.iter().copied().map(u64::from_le_bytes));
                }
                (blocks.len() as u64 * BLOCK_BITS, words)
            }
            _ => return Err(damaged()),
        };
        let is_sound = bits > 0
            && bits.div_ceil(64) == words.len() as u64
            && (1..=MOST_PROBES).contains(&stored.k);
        if is_sound { Ok(Self { kind, bits, probes: stored.k, words }) } else { Err(damaged()) }
    }
}

/// Visits the word and the mask of each bit that stands for `key`.
#[inline]
fn probe(kind: BloomKind, bits: u64, probes: u64, key: &[u8], mut visit: impl FnMut(usize, u64)) {
    let mut visit = |bit: u64| visit((bit / 64) as usize, 1 << (bit % 64));
    match kind {
        BloomKind::Basic => {
            let mut hasher = mur3::Hasher128::with_seed(0);
            hasher.write(key);
            let (h0, h1) = hasher.finish128();
            hasher.write(&[1]);
            let (h2, h3) = hasher.finish128();
            let pairs = [(h0, h2), (h1, h3), (h0, h3), (h1, h2)];
            for probe in 0..probes {
                let (base, step) = pairs[probe as usize % 4];
                visit(base.wrapping_add(probe.wrapping_mul(step)) % bits);
            }
        }
        BloomKind::Blocked => {
            let hash = xxhash_rust::xxh3::xxh3_64(key);
            let (mut bit, mut step) = (hash >> 32, hash & u64::from(u32::MAX));
            let block = step.wrapping_mul(bits / BLOCK_BITS) >> 32;
            // Choosing the block counts as the first probe.
            for probe in 1..probes {
                (bit, step) = (bit + step, step + probe);
                visit(block * BLOCK_BITS + bit % BLOCK_BITS);
            }
        }
    }
}
