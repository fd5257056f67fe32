//! A backup at full size, from an etcd that is written to and compacted meanwhile.

use std::assert_matches;
use std::fs::File;

use futures::TryStreamExt;
use segmeta_backup::{BackupError, backup, restore};
use segmeta_kv::{KeyRange, Kv, KvExt, Txn, Write};
use segmeta_kv_etcd::EtcdKv;
use segmeta_testkit::{Etcd, Site};
use tokio::runtime::Handle;

use crate::{ROOT, scratch};

const KEYS: usize = 1_000_000;
const PREFIX: &str = "by-dev/meta/n/";
/// Each round touches a key in every stripe, so on both sides of wherever the scan is.
const STRIPE: usize = KEYS / 10;

fn key(number: usize) -> String {
    format!("{PREFIX}{number:07}")
}

/// What a key holds after `rounds`: round `r` deletes key `2r` of each stripe and changes the next.
fn value(number: usize, rounds: usize) -> Option<String> {
    match (number % STRIPE / 2 < rounds, number % 2) {
        (false, _) => Some(number.to_string()),
        (true, 0) => None,
        (true, _) => Some(format!("changed {number}")),
    }
}

fn write(number: usize, rounds: usize) -> Write {
    Write { key: key(number).into(), value: value(number, rounds).map(Vec::from) }
}

fn round(index: usize) -> Txn {
    let numbers = (2 * index..KEYS).step_by(STRIPE).flat_map(|number| [number, number + 1]);
    Txn::new(numbers.map(|number| write(number, index + 1)))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn o1_a_million_keys_beside_writes_and_compactions_restore_to_one_revision() {
    // Larger transactions only fill it sooner.
    let etcd = Etcd::start_with(1, &["--max-txn-ops=10000"]);
    let filler = EtcdKv::connect(etcd.config().server_limits(10_000, 1 << 20)).await.unwrap();
    filler.write_non_atomically((0..KEYS).map(|number| write(number, 0)).collect()).await.unwrap();

    let (kv, (_folder, file)) = (etcd.kv().await, scratch());
    let mut client = etcd_client::Client::connect(etcd.endpoints(), None).await.unwrap();
    let mut revisions = Vec::new();
    let mut disturb = async || {
        let revision = kv.commit(round(revisions.len())).await.unwrap();
        client.compact(revision.0 as i64, None).await.unwrap();
        revisions.push(revision);
    };
    let mut next = 0;
    let saved = backup(&kv, ROOT, &file, |progress| {
        if progress.keys >= next {
            next += KEYS as u64 / 4;
            tokio::task::block_in_place(|| Handle::current().block_on(disturb()));
        }
    });
    let saved = saved.await.unwrap();
    let rounds = revisions.partition_point(|revision| *revision <= saved.revision);
    assert!(rounds >= 3, "the scan lost its revision only {rounds} times");
    assert_eq!(saved.changes as usize, rounds * round(0).writes.len());

    let site = Site::rocksdb();
    let copy = site.kv().await;
    restore(&*copy, ROOT, &file, |_| ()).await.unwrap();
    let mut expected =
        (0..KEYS).map(|number| write(number, rounds)).filter(|it| it.value.is_some());
    // RocksDB scans in order.
    let mut pages = copy.scan(vec![KeyRange::prefix("")]).await.unwrap();
    while let Some(page) = pages.try_next().await.unwrap() {
        for entry in page.iter() {
            assert_eq!(Some(Write::put(entry.key, entry.value.unwrap())), expected.next());
        }
    }
    assert_eq!(expected.next(), None);

    File::options().write(true).open(&file).unwrap().set_len(saved.file_bytes - 1).unwrap();
    let refused = restore(&*copy, "cut", &file, |_| ()).await;
    assert_matches!(refused, Err(BackupError::BadFile { .. }));
    assert!(copy.read(KeyRange::prefix("cut/")).await.unwrap().is_empty());
}
