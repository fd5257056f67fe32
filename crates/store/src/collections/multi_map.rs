//! A copy-on-write secondary index.

use std::hash::Hash;

use super::CowMap;

/// A set of members for each key. A key whose last member goes is forgotten.
#[derive(Clone, Debug)]
pub struct CowMultiMap<K, M>(CowMap<K, CowMap<M, ()>>);

impl<K: Hash + Eq + Clone, M: Hash + Eq + Clone> CowMultiMap<K, M> {
    /// The members of `key`.
    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a M> + use<'a, K, M> {
        self.0.get(key).into_iter().flat_map(CowMap::keys)
    }

    /// How many members `key` has.
    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, CowMap::len)
    }

    /// Every key with the number of its members.
    pub fn counts(&self) -> impl Iterator<Item = (&K, usize)> {
        self.0.iter().map(|(key, members)| (key, members.len()))
    }

    /// Adds `member` to the set of `key`.
    pub fn insert(&mut self, key: K, member: M) {
        self.0.modify(key, |members| {
            members.insert(member, ());
            true
        });
    }

    /// Takes `member` out of the set of `key`.
    pub fn remove(&mut self, key: K, member: &M) {
        self.0.modify(key, |members| {
            members.remove(member);
            !members.is_empty()
        });
    }

    /// Moves `member` from the keys in `old` to those in `new`.
    pub fn relink(&mut self, member: &M, old: &[K], new: &[K]) {
        if old != new {
            only_in(old, new).for_each(|key| self.remove(key.clone(), member));
            only_in(new, old).for_each(|key| self.insert(key.clone(), member.clone()));
        }
    }
}

/// The `keys` that are not among `others`, in linear time.
fn only_in<'a, K: Hash + Eq>(keys: &'a [K], others: &'a [K]) -> impl Iterator<Item = &'a K> {
    const WORTH_A_SET: usize = 16;
    let set = (others.len() >= WORTH_A_SET).then(|| foldhash::HashSet::from_iter(others));
    keys.iter().filter(move |key| {
        !set.as_ref().map_or_else(|| others.contains(key), |set| set.contains(key))
    })
}

impl<K, M> Default for CowMultiMap<K, M> {
    fn default() -> Self {
        Self(CowMap::default())
    }
}

impl<K: Hash + Eq, M: Hash + Eq> PartialEq for CowMultiMap<K, M> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K: Hash + Eq + Clone, M: Hash + Eq + Clone> FromIterator<(K, M)> for CowMultiMap<K, M> {
    fn from_iter<I: IntoIterator<Item = (K, M)>>(pairs: I) -> Self {
        Self(CowMap::from_groups(pairs, |members| members.map(|member| (member, ())).collect()))
    }
}
