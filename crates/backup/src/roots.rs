//! Finds the root paths in a store.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use segmeta_kv::{KeyRange, Kv, KvError};

/// What follows a root path: a folder that can be passed over once it is seen, and its families.
const SIGNS: [(&str, &[&str]); 2] = [
    ("/meta/", &["datacoord-meta/", "root-coord/", "session/", "field-index/", "segment-index/"]),
    ("/segmeta/", &["store/", "garbage/"]),
];
const MAX_SCANS: usize = 64;
/// After this many keys without a root, the folder that they have led to is passed over.
const PATIENCE: usize = 20_000;

/// The root paths that hold segmeta's or Milvus's metadata, sorted.
///
/// A scan stops at the first page that shows a root, and the next one leaves that root's metadata
/// out. The work is bounded, so a root among very many foreign keys can be missed.
pub async fn find_roots(kv: &dyn Kv) -> Result<Vec<String>, KvError> {
    let (mut roots, mut passed) = (BTreeSet::new(), BTreeSet::new());
    'scans: for _ in 0..MAX_SCANS {
        let (mut pages, mut foreign) = (kv.scan(ranges_without(&passed)).await?, 0);
        while let Some(page) = pages.try_next().await? {
            let known = passed.len();
            for (root, folder) in page.iter().filter_map(|entry| root_of(entry.key)) {
                if !passed.contains(folder) {
                    passed.insert(folder.to_vec());
                    roots.insert(root.to_owned());
                }
            }
            foreign += page.iter().len();
            if passed.len() == known && foreign > PATIENCE {
                passed.extend(page.iter().last().map(|entry| folder_of(entry.key).to_vec()));
            }
            if passed.len() > known {
                continue 'scans;
            }
        }
        break;
    }
    Ok(roots.into_iter().collect())
}

/// The root path that `key` shows, and the folder under it that holds the key.
pub(crate) fn root_of(key: &[u8]) -> Option<(&str, &[u8])> {
    (1..key.len()).filter(|at| key[*at] == b'/').find_map(|at| {
        let (folder, _) = SIGNS.iter().find(|(folder, families)| {
            let rest = key[at..].strip_prefix(folder.as_bytes());
            rest.is_some_and(|rest| families.iter().any(|it| rest.starts_with(it.as_bytes())))
        })?;
        Some((str::from_utf8(&key[..at]).ok()?, &key[..at + folder.len()]))
    })
}

/// The first two folders of `key`, or as many as it has.
fn folder_of(key: &[u8]) -> &[u8] {
    let slashes = (1..key.len()).filter(|at| key[*at] == b'/');
    slashes.take(2).last().map_or(key, |end| &key[..=end])
}

fn ranges_without(prefixes: &BTreeSet<Vec<u8>>) -> Vec<KeyRange> {
    // etcd has no empty key.
    let (mut ranges, mut start) = (Vec::new(), vec![0]);
    for gap in prefixes.iter().cloned().map(KeyRange::prefix) {
        if start < gap.start {
            ranges.push(KeyRange { start: start.clone(), end: Some(gap.start) });
        }
        let Some(end) = gap.end else { return ranges };
        start = start.max(end);
    }
    ranges.push(KeyRange { start, end: None });
    ranges
}
