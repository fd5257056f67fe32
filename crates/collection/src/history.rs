//! RootCoord's history: every value that a key has had, under `meta/snapshots/{key}_ts{TSO}`.

use segmeta_model::{Timestamp, keys};
use segmeta_store::{CowMultiMap, Edit, Order, Result};

use crate::CollectionMeta;

const PLAIN: &str = "meta/";
const HISTORY: &str = "meta/snapshots/";
const SEPARATOR: &str = "_ts";

/// The timestamps of each plain key's versions, without their values. The latest alone would not
/// do, because Milvus deletes versions too.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History(CowMultiMap<String, Timestamp>);

impl History {
    /// Takes in a put or delete, and tells whether its key belongs to the history.
    pub(crate) fn apply(&mut self, key: &str, is_put: bool) -> bool {
        let Some(version) = key.strip_prefix(HISTORY) else { return false };
        match parse(version) {
            Some((plain, time)) if is_put => self.0.insert(plain, time),
            Some((plain, time)) => self.0.remove(plain, &time),
            None => {}
        }
        true
    }

    /// The key of the next version of `plain`, unless this root keeps no history.
    fn next_key(&self, plain: &String, now: Timestamp) -> Option<String> {
        self.0.counts().next()?;
        // Nothing is later than the largest timestamp, so such a version is replaced.
        let after = self.0.get(plain).map(|time| Timestamp(time.0.saturating_add(1)));
        Some(format!("{}{SEPARATOR}{}", mirror(plain), after.fold(now, Ord::max)))
    }
}

/// Where the history of a plain key or prefix lies.
pub(crate) fn mirror(plain: &str) -> String {
    plain.replacen(PLAIN, HISTORY, 1)
}

/// The plain key that `key` is a version of, if it is one.
pub(crate) fn plain_key(key: &str) -> Option<String> {
    parse(key.strip_prefix(HISTORY)?).map(|(plain, _)| plain)
}

fn parse(version: &str) -> Option<(String, Timestamp)> {
    let (key, digits) = version.rsplit_once(SEPARATOR)?;
    let time = digits.parse::<u64>().ok().filter(|time| time.to_string() == digits)?;
    Some(([PLAIN, key].concat(), Timestamp(time)))
}

/// Puts or deletes a plain key, and adds that to the history if the root keeps one. Every write of
/// this domain goes through here.
pub(crate) fn write(
    edit: &mut Edit<'_, CollectionMeta>,
    order: Order,
    key: String,
    value: Option<Vec<u8>>,
) -> Result<()> {
    // Whoever left a tombstone has recorded the deletion already.
    let is_recorded = value.is_none() && edit.has_tombstone(&key);
    let next = edit.history.next_key(&key, edit.now().timestamp()).filter(|_| !is_recorded);
    let version = next.map(|next| (next, value.as_deref().unwrap_or(keys::TOMBSTONE).to_vec()));
    edit.write(order, key, value)?;
    version.map_or(Ok(()), |(key, value)| edit.write(order, key, Some(value)))
}
