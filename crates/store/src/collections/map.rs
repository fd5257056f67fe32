//! A copy-on-write hash map.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::Change;
use super::node::{self, Iter, Node, Slot};

/// A hash map that clones in constant time; a change then copies one short path.
///
/// Entries lie side by side in leaves of their exact size. So a map of a few entries costs only
/// those entries, which lets maps nest, and iteration runs through plain slices. The order is
/// arbitrary, but the same for the same history.
#[derive(Clone)]
pub struct CowMap<K, V> {
    root: Slot<K, V>,
    len: usize,
}

impl<K, V> CowMap<K, V> {
    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Every entry.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        Iter::new(&self.root).map(|(key, value)| (key, value))
    }

    /// Every key.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    /// Every value.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// Starts to bring a small map's entries into the processor's cache. Do it for each of several
    /// maps before you read them in turn, and their cache misses overlap.
    #[inline]
    pub fn prefetch(&self) {
        node::prefetch(&self.root);
    }

    /// The value of `key`.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        node::get(&self.root, key, 0).map(|(_, value)| value)
    }

    /// Whether `key` has a value.
    pub fn contains_key<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }
}

impl<K: Hash + Eq + Clone, V: Clone> CowMap<K, V> {
    /// Sets the value of `key`, and returns the old one.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (slot, depth) = node::descend(&mut self.root, node::hash(&key));
        if let Some(old) = value_in(slot, &key) {
            return Some(std::mem::replace(old, value));
        }
        node::push(slot, depth, (key, value));
        self.len += 1;
        None
    }

    /// Removes `key`, and returns its value.
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let value = self.get(key)?.clone();
        node::remove(&mut self.root, key, node::hash(key), 0);
        self.len -= 1;
        Some(value)
    }

    /// Inserts `value` or, given `None`, removes `key`. Returns the old value.
    pub fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        }
    }

    /// Changes the value of `key` in place, starting from the default if there is none. The entry
    /// stays only if `change` returns true.
    pub fn modify(&mut self, key: K, change: impl FnOnce(&mut V) -> bool)
    where
        V: Default,
    {
        let (slot, depth) = node::descend(&mut self.root, node::hash(&key));
        if let Some(value) = value_in(slot, &key) {
            if !change(value) {
                self.remove(&key);
            }
            return;
        }
        let mut value = V::default();
        if change(&mut value) {
            node::push(slot, depth, (key, value));
            self.len += 1;
        }
    }

    /// Passes each difference from `earlier` through `describe`. If this map descends from
    /// `earlier`, the cost follows the differences and not the size.
    pub fn changes_since<'a, T>(
        &'a self,
        earlier: &'a Self,
        mut describe: impl FnMut(&'a K, Change<&'a V>) -> T,
    ) -> Vec<T>
    where
        V: PartialEq,
    {
        let mut changes = Vec::new();
        node::diff(&earlier.root, &self.root, 0, &mut |key, change| {
            changes.push(describe(key, change))
        });
        changes
    }

    /// Builds a map in one pass, with one value for each key made by `merge` from that key's items.
    pub fn from_groups<T>(
        items: impl IntoIterator<Item = (K, T)>,
        mut merge: impl FnMut(std::vec::Drain<'_, T>) -> V,
    ) -> Self {
        let mut items = node::sorted_by_hash(items.into_iter()).into_iter().peekable();
        let (mut entries, mut group) = (Vec::new(), Vec::new());
        // Items whose hash, but not whose key, is that of the group in hand.
        let mut collided = Vec::new();
        while let Some((hash, (key, item))) =
            if collided.is_empty() { items.next() } else { Some(collided.remove(0)) }
        {
            group.push(item);
            let alike = std::iter::from_fn(|| items.next_if(|(other, _)| *other == hash));
            for next in std::mem::take(&mut collided).into_iter().chain(alike) {
                match next {
                    (_, (other, item)) if other == key => group.push(item),
                    _ => collided.push(next),
                }
            }
            entries.push((hash, (key, merge(group.drain(..)))));
        }
        Self { len: entries.len(), root: node::build(entries, 0) }
    }
}

fn value_in<'a, K: Eq + Clone, V: Clone>(slot: &'a mut Slot<K, V>, key: &K) -> Option<&'a mut V> {
    let Some(Node::Leaf(entries)) = slot else { return None };
    let position = entries.iter().position(|(other, _)| other == key)?;
    Some(&mut Arc::make_mut(entries)[position].1)
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self { root: None, len: 0 }
    }
}

/// Far faster than inserting one by one. The last value of a key wins.
impl<K: Hash + Eq + Clone, V: Clone> FromIterator<(K, V)> for CowMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let sorted = node::sorted_by_hash(entries.into_iter());
        // Building straight from distinct keys spares a copy of them all.
        if sorted.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            let entries = sorted.into_iter().map(|(_, entry)| entry);
            return Self::from_groups(entries, |mut values| {
                values.next_back().expect("no group is empty")
            });
        }
        Self { len: sorted.len(), root: node::build(sorted, 0) }
    }
}

impl<K: Hash + Eq, V: PartialEq> PartialEq for CowMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for CowMap<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
