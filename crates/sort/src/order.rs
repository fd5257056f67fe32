//! Which rows stay, and in what order.

use std::time::Duration;

use foldhash::HashMap;
use segmeta_binlog::{DeltaLog, KeyType};
use segmeta_model::Timestamp;

use crate::layout::Layout;
use crate::load::Columns;

#[derive(Clone, Copy)]
pub(crate) struct Expiry {
    pub(crate) ttl: Option<Duration>,
    pub(crate) now: Timestamp,
}

impl Expiry {
    /// Milvus's versions differ on a row that is exactly as old as the TTL, so that one stays.
    fn applies(self, written: Timestamp, deadline_micros: Option<i64>) -> bool {
        let now = self.now.millis();
        let age = || Duration::from_millis(now.saturating_sub(written.millis()));
        let deadline = deadline_micros.and_then(|micros| u64::try_from(micros).ok());
        self.ttl.is_some_and(|ttl| !ttl.is_zero() && age() > ttl)
            || deadline.is_some_and(|micros| micros <= now * 1000)
    }
}

pub(crate) struct Order {
    /// The rows that stay, by key and then by number.
    pub(crate) rows: Vec<u32>,
    pub(crate) deleted: u64,
    pub(crate) expired: u64,
}

pub(crate) fn order(
    layout: &Layout,
    columns: &Columns,
    deletes: &[Vec<DeltaLog>],
    expiry: Expiry,
) -> Order {
    let schema = &layout.schema;
    let (keys, times) = (&columns[&schema.key], &columns[&schema.time]);
    let deadlines = schema.expiry.map(|slot| &columns[&slot]);
    let key = |row: u32| keys.get(row as usize).unwrap_or_default();

    let (mut pairs, mut deleted, mut expired) = (Vec::with_capacity(layout.rows), 0, 0);
    for (input, logs) in layout.inputs.iter().zip(deletes) {
        let last_deletes = last_deletes(logs);
        for row in input.rows.clone() {
            let time = Timestamp(times.int64(row).unwrap_or(0) as u64);
            // An upsert's delete and its row share a timestamp.
            if last_deletes.get(key(row as u32)).is_some_and(|delete| time < *delete) {
                deleted += 1;
            } else if expiry.applies(time, deadlines.and_then(|column| column.int64(row))) {
                expired += 1;
            } else {
                pairs.push((0, row as u32));
            }
        }
    }
    match schema.key_type {
        KeyType::Int64 => {
            for (rank, row) in &mut pairs {
                *rank = keys.int64(*row as usize).unwrap_or(0) as u64 ^ 1 << 63;
            }
            pairs.sort_unstable_by_key(|&(rank, row)| u128::from(rank) << 32 | u128::from(row));
        }
        KeyType::VarChar => sort_texts(&mut pairs, key),
    }
    Order { rows: pairs.iter().map(|(_, row)| *row).collect(), deleted, expired }
}

/// Ranks by the 8 bytes after those that all keys share, and looks at the keys only on a tie.
fn sort_texts<'a>(pairs: &mut [(u64, u32)], key: impl Fn(u32) -> &'a [u8]) {
    let shared = |one: &'a [u8], other: &'a [u8]| {
        &one[..one.iter().zip(other).take_while(|(a, b)| a == b).count()]
    };
    let skipped = pairs.iter().map(|(_, row)| key(*row)).reduce(shared).map_or(0, <[u8]>::len);
    for (rank, row) in pairs.iter_mut() {
        let mut prefix = [0; 8];
        prefix.iter_mut().zip(&key(*row)[skipped..]).for_each(|(to, from)| *to = *from);
        *rank = u64::from_be_bytes(prefix);
    }
    pairs
        .sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| (key(a.1), a.1).cmp(&(key(b.1), b.1))));
}

fn last_deletes(logs: &[DeltaLog]) -> HashMap<&[u8], Timestamp> {
    let mut last = HashMap::default();
    last.reserve(logs.iter().map(|log| log.times.len()).sum());
    for (key, &time) in logs.iter().flat_map(|log| log.keys.iter().zip(&log.times)) {
        let known = last.entry(key.unwrap_or_default()).or_insert(time);
        *known = time.max(*known);
    }
    last
}
