//! The copy-on-write maps against the standard ones, over seeded random histories.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::hash::{Hash, Hasher};

use fastrand::Rng;
use segmeta_store::{Change, CowMap, CowMultiMap};

/// A key with only `HASHES` different hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key<const HASHES: u32>(u32);

impl<const HASHES: u32> Hash for Key<HASHES> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.0 % HASHES).hash(hasher);
    }
}

/// Lists rather than a map, so that an entry which comes twice is noticed.
fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

fn assert_same<K: Hash + Ord + Debug, V: Ord + Debug>(map: &CowMap<K, V>, model: &BTreeMap<K, V>) {
    assert_eq!(sorted(map.iter()), Vec::from_iter(model));
    assert_eq!((map.len(), map.iter().count()), (model.len(), model.len()));
    assert!(model.iter().all(|(key, value)| map.get(key) == Some(value)));
}

fn check_history<const HASHES: u32>(seed: u64, keys: u32) {
    let mut rng = Rng::with_seed(seed);
    let (mut map, mut model) = (CowMap::<Key<HASHES>, u8>::default(), BTreeMap::new());
    let mut versions = vec![(map.clone(), model.clone())];
    // Growing and shrinking in turn splits leaves and merges them again.
    for growth in [0.9, 0.9, 0.5, 0.0, 0.0, 0.0, 0.0, 0.7] {
        for _ in 0..keys {
            let (key, value) = (Key(rng.u32(..keys)), (rng.f64() < growth).then(|| rng.u8(1..4)));
            let old = match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
            if rng.bool() {
                assert_eq!(map.set(key, value), old);
            } else {
                map.modify(key, |stored| {
                    assert_eq!(std::mem::replace(stored, value.unwrap_or(0)), old.unwrap_or(0));
                    value.is_some()
                });
            }
            assert_eq!(map.get(&key), value.as_ref());
            if rng.u32(..keys) == 0 {
                versions.push((map.clone(), model.clone()));
            }
        }
        versions.push((map.clone(), model.clone()));
        if rng.u8(..4) == 0 {
            map = model.clone().into_iter().collect();
        }
    }

    for (map, model) in &versions {
        assert_same(map, model);
        let (other, other_model) = &versions[rng.usize(..versions.len())];
        assert_eq!(map == other, model == other_model);
        let changes = map.changes_since(other, |key, change| match change {
            Change::Added(after) => (*key, None, Some(after)),
            Change::Updated { before, after } => (*key, Some(before), Some(after)),
            Change::Removed(before) => (*key, Some(before), None),
        });
        let pairs = (0..keys).map(Key).map(|key| (key, other_model.get(&key), model.get(&key)));
        assert_eq!(sorted(changes), sorted(pairs.filter(|(_, before, after)| before != after)));
    }
}

#[test]
fn maps_match_a_model_and_old_versions_stay_as_they_were() {
    for seed in 0..6 {
        [5, 40, 1200].into_iter().for_each(|keys| check_history::<{ u32::MAX }>(seed, keys));
    }
}

#[test]
fn colliding_hashes_change_nothing() {
    for seed in 0..6 {
        check_history::<1>(seed, 100);
        check_history::<5>(seed, 300);
    }
}

fn check_groups<const HASHES: u32>(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let items =
        Vec::from_iter((0..rng.u32(..600)).map(|item| (Key::<HASHES>(rng.u32(..150)), item)));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    items.iter().for_each(|&(key, item)| groups.entry(key).or_default().push(item));
    assert_same(&CowMap::from_groups(items.clone(), |group| group.collect()), &groups);
    assert_same(&CowMap::from_iter(items.clone()), &BTreeMap::from_iter(items));
}

#[test]
fn bulk_builds_keep_the_order_within_each_group() {
    for seed in 0..20 {
        check_groups::<{ u32::MAX }>(seed);
        check_groups::<3>(seed);
    }
}

#[test]
fn multi_maps_match_a_model() {
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let (mut map, mut model) = (CowMultiMap::<Key<2>, u32>::default(), BTreeSet::new());
        let mut versions = Vec::new();
        for most_keys in [3, 1, 0, 0, 0, 0, 2] {
            for _ in 0..200 {
                let member = rng.u32(..120);
                let old =
                    Vec::from_iter((0..5).map(Key).filter(|&key| model.remove(&(key, member))));
                let new = Vec::from_iter((0..rng.u8(..=most_keys)).map(|_| Key(rng.u32(..5))));
                model.extend(new.iter().map(|&key| (key, member)));
                map.relink(&member, &old, &new);
            }
            versions.push((map.clone(), model.clone()));
        }
        for (map, model) in versions {
            let pairs =
                (0..5).map(Key).flat_map(|key| map.get(&key).map(move |&member| (key, member)));
            assert_eq!(sorted(pairs), sorted(model.clone()));
            assert!(map.counts().all(|(key, count)| count > 0 && count == map.count(key)));
            assert_eq!(map.counts().map(|(_, count)| count).sum::<usize>(), model.len());
            assert_eq!(map, model.into_iter().collect());
        }
    }
}

#[test]
fn long_lists_of_keys_are_relinked_like_short_ones() {
    let (old, new) = (Vec::from_iter(0..300), Vec::from_iter((200..500).rev()));
    let mut map = CowMultiMap::from_iter(old.iter().map(|key| (*key, 'm')));
    map.relink(&'m', &old, &new);
    assert_eq!(map, new.iter().map(|key| (*key, 'm')).collect());
}
