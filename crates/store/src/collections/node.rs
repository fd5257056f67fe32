//! The hash trie behind [`CowMap`](super::CowMap).

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::hint::black_box;
use std::sync::Arc;
use std::{iter, slice};

use super::Change;

const BITS: u32 = 4;
const FANOUT: usize = 1 << BITS;
const MAX_DEPTH: u32 = u64::BITS / BITS;
const MAX_LEAF: usize = 32;

pub(super) type Slot<K, V> = Option<Node<K, V>>;

#[derive(Clone)]
pub(super) enum Node<K, V> {
    /// Never empty, and allocated to its exact size.
    Leaf(Arc<[(K, V)]>),
    Branch(Arc<[Slot<K, V>; FANOUT]>),
}

/// Unseeded, so that a simulation replays exactly. Keys are ids and names from our own store.
#[inline]
pub(super) fn hash(key: &(impl Hash + ?Sized)) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}

/// Takes the highest bits first, so that sorting by hash gives the trie's order.
#[inline]
fn child(hash: u64, depth: u32) -> usize {
    (hash >> (u64::BITS - BITS * (depth + 1))) as usize % FANOUT
}

#[inline]
pub(super) fn get<'a, K: Borrow<Q>, V, Q: Hash + Eq + ?Sized>(
    mut slot: &'a Slot<K, V>,
    key: &Q,
    mut depth: u32,
) -> Option<&'a (K, V)> {
    let hash = hash(key);
    loop {
        match slot.as_ref()? {
            Node::Leaf(entries) => return entries.iter().find(|(other, _)| other.borrow() == key),
            Node::Branch(children) => slot = &children[child(hash, depth)],
        }
        depth += 1;
    }
}

/// The leaf or vacancy where `hash` belongs, and its depth. Branches on the way become unshared.
pub(super) fn descend<K: Clone, V: Clone>(
    mut slot: &mut Slot<K, V>,
    hash: u64,
) -> (&mut Slot<K, V>, u32) {
    let mut depth = 0;
    while let Some(Node::Branch(children)) = slot {
        slot = &mut unshare(children)[child(hash, depth)];
        depth += 1;
    }
    (slot, depth)
}

/// Copying a branch raises the count of each child, one cache miss after another. Plain reads of
/// those counts miss side by side, so they go first.
fn unshare<K: Clone, V: Clone>(
    children: &mut Arc<[Slot<K, V>; FANOUT]>,
) -> &mut [Slot<K, V>; FANOUT] {
    if Arc::strong_count(children) > 1 {
        for child in children.iter().flatten() {
            black_box(match child {
                Node::Leaf(entries) => Arc::strong_count(entries),
                Node::Branch(children) => Arc::strong_count(children),
            });
        }
    }
    Arc::make_mut(children)
}

/// Starts to bring a leaf's entries into the processor's cache, where there is a way to ask.
#[inline]
pub(super) fn prefetch<K, V>(slot: &Slot<K, V>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(Node::Leaf(entries)) = slot {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        const LINE_BYTES: usize = 64;
        let start = entries.as_ptr().cast::<i8>();
        for offset in (0..size_of_val::<[_]>(entries) + LINE_BYTES).step_by(LINE_BYTES) {
            #[expect(unsafe_code, reason = "there is no safe prefetch")]
            // SAFETY: every x86-64 has this instruction, and it faults on no address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset));
            }
        }
    }
    let _ = slot;
}

/// Adds an entry, whose key must be new, to the leaf or vacancy that [`descend`] found.
pub(super) fn push<K: Hash + Clone, V: Clone>(slot: &mut Slot<K, V>, depth: u32, entry: (K, V)) {
    let old: &[(K, V)] = match slot {
        Some(Node::Leaf(entries)) => entries,
        _ => &[],
    };
    let entries = old.iter().cloned().chain(iter::once(entry));
    *slot = if old.len() < MAX_LEAF {
        Some(Node::Leaf(entries.collect()))
    } else {
        build(sorted_by_hash(entries), depth)
    };
}

/// Removes `key`, which must be present.
pub(super) fn remove<K: Borrow<Q> + Clone, V: Clone, Q: Eq + ?Sized>(
    slot: &mut Slot<K, V>,
    key: &Q,
    hash: u64,
    depth: u32,
) {
    let rest: Arc<[(K, V)]> = match slot {
        None => return,
        Some(Node::Leaf(entries)) => {
            let Some(gone) = entries.iter().position(|(other, _)| other.borrow() == key) else {
                return;
            };
            if entries.len() == 1 {
                *slot = None;
                return;
            }
            entries[..gone].iter().chain(&entries[gone + 1..]).cloned().collect()
        }
        Some(Node::Branch(children)) => {
            let children = unshare(children);
            remove(&mut children[child(hash, depth)], key, hash, depth + 1);
            let size = |node: &Node<K, V>| match node {
                Node::Leaf(entries) => entries.len(),
                Node::Branch(_) => MAX_LEAF,
            };
            // Well below the size that splits a leaf, so that one key cannot flip it to and fro.
            if children.iter().flatten().map(size).sum::<usize>() > MAX_LEAF / 2 {
                return;
            }
            Iter::new(slot).cloned().collect()
        }
    };
    *slot = (!rest.is_empty()).then_some(Node::Leaf(rest));
}

/// Entries with their hashes. Equal keys keep their order.
pub(super) fn sorted_by_hash<K: Hash, V>(
    entries: impl Iterator<Item = (K, V)>,
) -> Vec<(u64, (K, V))> {
    let mut hashed: Vec<_> = entries.map(|entry| (hash(&entry.0), entry)).collect();
    hashed.sort_by_key(|(hash, _)| *hash);
    hashed
}

/// Builds a subtree from distinct entries that are sorted by hash.
pub(super) fn build<K, V>(sorted: Vec<(u64, (K, V))>, depth: u32) -> Slot<K, V> {
    fn take<K, V>(
        rest: &mut std::vec::IntoIter<(u64, (K, V))>,
        mut count: usize,
        depth: u32,
    ) -> Slot<K, V> {
        if count <= MAX_LEAF || depth == MAX_DEPTH {
            return (count > 0)
                .then(|| Node::Leaf(rest.take(count).map(|(_, entry)| entry).collect()));
        }
        Some(Node::Branch(Arc::new(std::array::from_fn(|index| {
            let size =
                rest.as_slice()[..count].partition_point(|(hash, _)| child(*hash, depth) <= index);
            count -= size;
            take(rest, size, depth + 1)
        }))))
    }
    let count = sorted.len();
    take(&mut sorted.into_iter(), count, depth)
}

/// Visits the differences, skipping every subtree that the two versions share.
pub(super) fn diff<'a, K: Hash + Eq, V: PartialEq>(
    old: &'a Slot<K, V>,
    new: &'a Slot<K, V>,
    depth: u32,
    visit: &mut impl FnMut(&'a K, Change<&'a V>),
) {
    match (old, new) {
        (Some(Node::Leaf(old)), Some(Node::Leaf(new))) if Arc::ptr_eq(old, new) => {}
        (Some(Node::Branch(old)), Some(Node::Branch(new))) => {
            if !Arc::ptr_eq(old, new) {
                iter::zip(&**old, &**new).for_each(|(old, new)| diff(old, new, depth + 1, visit));
            }
        }
        _ => {
            for (key, before) in Iter::new(old).filter(|(key, _)| get(new, key, depth).is_none()) {
                visit(key, Change::Removed(before));
            }
            for (key, after) in Iter::new(new) {
                match get(old, key, depth) {
                    None => visit(key, Change::Added(after)),
                    Some((_, before)) if before != after => {
                        visit(key, Change::Updated { before, after })
                    }
                    Some(_) => {}
                }
            }
        }
    }
}

pub(super) struct Iter<'a, K, V> {
    leaf: slice::Iter<'a, (K, V)>,
    branches: Vec<slice::Iter<'a, Slot<K, V>>>,
}

impl<'a, K, V> Iter<'a, K, V> {
    #[inline]
    pub(super) fn new(slot: &'a Slot<K, V>) -> Self {
        let mut iter = Self { leaf: [].iter(), branches: Vec::new() };
        iter.enter(slot);
        iter
    }

    #[inline]
    fn enter(&mut self, slot: &'a Slot<K, V>) {
        match slot {
            None => {}
            Some(Node::Leaf(entries)) => self.leaf = entries.iter(),
            Some(Node::Branch(children)) => self.branches.push(children.iter()),
        }
    }

    /// Takes one step towards the next leaf; `None` at the end.
    #[inline]
    fn advance(&mut self) -> Option<()> {
        match self.branches.last_mut()?.next() {
            Some(slot) => self.enter(slot),
            None => drop(self.branches.pop()),
        }
        Some(())
    }
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = &'a (K, V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.leaf.next() {
                None => self.advance()?,
                entry => return entry,
            }
        }
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(mut self, mut folded: B, mut fold: F) -> B {
        loop {
            folded = std::mem::take(&mut self.leaf).fold(folded, &mut fold);
            if self.advance().is_none() {
                return folded;
            }
        }
    }
}
