use std::fs;

use segmeta_coordinator::Meta;
use segmeta_kv::{FaultyKv, KeyRange, Kv, KvExt, Limits, MemoryKv, Txn, Write};
use segmeta_model::{SegmentIndex, Stored, keys};
use segmeta_store::Order;
use serde_json::Value;

use crate::reading::segment;
use crate::support::{MODERN, OLD, SEGMENTS, Site, assert_has, expect, files, items};

crate::on_both_backends!(
    o1_a_backup_beside_a_writer_restores_to_the_same_bytes,
    o1_an_interrupted_restore_does_not_open_and_can_be_run_again,
    o2_one_check_names_all_damage,
    o3_a_repair_previews_and_can_be_undone,
    o3_nothing_runs_beside_an_owner,
    a_journal_that_milvus_ran_on_can_be_discarded,
    gc_needs_adoption_and_says_why_it_keeps,
    sort_keeps_the_live_rows,
);

const MILVUS: &str = "by-dev/meta/";
/// A flushed segment of `all_types`, and the two that it was made from.
const FAMILY: &str = "471619722319695557,471619722319895275,471619722319895336";

fn orphan_build() -> Write {
    let build = SegmentIndex {
        collection_id: 1.into(),
        partition_id: 2.into(),
        segment_id: 3.into(),
        build_id: 4444.into(),
        index_id: 5.into(),
        ..Default::default()
    };
    Write::put("by-dev/meta/segment-index/1/2/3/4444", build.encode())
}

/// The fixture has no index files, so the builds that name some have to go.
pub(crate) fn restore_with_files(site: &Site) {
    site.restore(OLD);
    site.copy_files();
    expect(&mut site.command("check --objects files"), 1);
    let builds = "471619722319895348,471619722319895349,471619722319895616,471619722319895617";
    site.ok(&format!("repair --remove-build {builds} --run"));
}

async fn o1_an_interrupted_restore_does_not_open_and_can_be_run_again(site: Site) {
    let kv = FaultyKv::new(site.kv().await);
    kv.go_down_after(1);
    assert!(segmeta_backup::restore(&kv, "by-dev", OLD.path("etcd.json"), drop).await.is_err());
    drop(kv);
    site.refuses("status", "restore");
    site.refuses("check", "do not start Milvus");
    site.restore(OLD);
    assert_eq!(site.json("show segments").len(), 28);
}

async fn o1_a_backup_beside_a_writer_restores_to_the_same_bytes(site: Site) {
    site.restore(OLD);
    assert_eq!(site.read("").await.len(), OLD.writes().len(), "leased keys are skipped");
    let kv = site.kv().await;
    let pair =
        |n: u32| Txn::new(["by-dev/a", "by-dev/z"].map(|key| Write::put(key, n.to_string())));
    kv.commit(pair(0)).await.unwrap();
    let mut command = site.command("backup saved");
    let backup = std::thread::spawn(move || expect(&mut command, 0));
    for n in (1..).take_while(|_| !backup.is_finished()) {
        kv.commit(pair(n)).await.unwrap();
    }
    backup.join().unwrap();
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(site.path("saved")).unwrap()) & 0o077,
        0
    );
    let original = kv.read(KeyRange::prefix(MILVUS)).await.unwrap();
    drop(kv);
    assert_eq!(site.ok("--store saved show segments"), site.ok("show segments"));
    site.refuses("restore saved", "not empty");

    let other = if site.etcd.is_some() { Site::rocksdb() } else { Site::etcd() };
    let bytes = fs::read(site.path("saved")).unwrap();
    fs::write(other.path("cut"), &bytes[..bytes.len() - 9]).unwrap();
    other.refuses("restore cut", "cut");
    other.refuses("status", if other.etcd.is_some() { "nothing is stored" } else { "not a store" });
    fs::write(other.path("saved"), bytes).unwrap();
    other.ok("restore saved");
    assert_eq!(other.read(MILVUS).await, original);
    let all = other.read("").await;
    assert_eq!(all[&b"by-dev/a"[..]], all[&b"by-dev/z"[..]]);
}

async fn o2_one_check_names_all_damage(site: Site) {
    restore_with_files(&site);
    site.ok("check --objects files");
    let bad_key = format!("{SEGMENTS}1/2/9");
    site.write([orphan_build(), Write::put(bad_key.clone(), [0xff])]).await;
    let folder = "files/insert_log/471619722319495193/471619722319495200/471619722319695557";
    let lost = files(&site.path(folder)).remove(0);
    fs::remove_file(&lost).unwrap();
    let report = expect(&mut site.command("check --objects files"), 1).out;
    let lost = lost.strip_prefix(site.path("files")).unwrap().to_str().unwrap();
    for part in ["build 4444", &bad_key, lost, "remedy: "] {
        assert_has(&report, part);
    }
    let report: Vec<Value> =
        serde_json::from_str(&expect(&mut site.command("check --format json"), 1).out).unwrap();
    assert_eq!([&report[0]["severity"], &report[0]["kind"]], ["error", "undecodable"]);
    site.ok(&format!("repair --remove-key {bad_key} --run"));
    site.ok("check");
}

async fn o3_a_repair_previews_and_can_be_undone(site: Site) {
    site.restore(OLD);
    site.write([orphan_build()]).await;
    let before = site.read(MILVUS).await;
    assert_has(&site.ok("repair"), "build 4444");
    site.refuses("repair --run --remove-segment", "value is required");
    assert_eq!(site.read(MILVUS).await, before);

    site.ok("repair --run --undo-file mend.undo");
    assert!(!site.read(MILVUS).await.contains_key(&orphan_build().key));
    site.ok(&format!("repair --remove-segment {FAMILY} --run --undo-file remove.undo"));
    let removed = site.read(MILVUS).await;
    assert!(!removed.keys().any(|key| String::from_utf8_lossy(key).contains("471619722319695557")));

    site.ok("repair --undo remove.undo");
    assert_eq!(site.read(MILVUS).await, removed);
    site.ok("repair --undo remove.undo --run");
    site.write([Write::put(orphan_build().key, "other")]).await;
    site.refuses("repair --undo mend.undo --run", "changed since");
    site.write([Write::delete(orphan_build().key)]).await;
    site.ok("repair --undo mend.undo --run");
    assert_eq!(site.read(MILVUS).await, before);
}

async fn a_journal_that_milvus_ran_on_can_be_discarded(site: Site) {
    let small = MemoryKv::with_limits(Limits { max_writes: 8, max_bytes: 16 << 10 });
    let crashing = FaultyKv::new(small.clone());
    let store = Meta::builder().open(crashing.clone()).await.unwrap();
    crashing.go_down_after(2);
    let mut writes = (1..=20).map(|id| segment(id, &[]));
    store.commit(|tx| writes.try_for_each(|it| tx.write_raw(Order::Record, it))).await.unwrap();
    store.close().await;
    let stored = small.read(KeyRange::prefix("")).await.unwrap().into_iter();
    let milvus_started = Write::put(format!("by-dev/{}", keys::SERVER_ID), "1");
    site.write(stored.map(|(key, value)| Write::put(key, value)).chain([milvus_started])).await;

    let (everything, records) = (site.read("").await, site.read(MILVUS).await);
    site.refuses("gc --run --objects .", "repair --discard-journal");
    site.refuses("repair --remove-segment 1", "repair --discard-journal");
    assert_eq!(site.json("repair --discard-journal").len(), 20);
    assert_eq!(site.read("").await, everything);

    let run = expect(&mut site.command("repair --discard-journal --run --undo-file lost"), 0);
    assert_has(&run.err, "given up are listed in lost");
    assert_eq!(site.read(MILVUS).await, records);
    assert!(site.json("repair --discard-journal").is_empty());
    site.refuses("repair --undo lost --run", "discarded journal");
    Meta::open(site.kv().await).await.unwrap().close().await;
}

fn assert_only_previews_work(site: &Site, owner: &str, refusal: &str) {
    assert_has(site.json("status")[0]["owner"].as_str().unwrap(), owner);
    for line in ["gc", "repair", "sort --all"] {
        site.ok(line);
        site.refuses(&format!("{line} --run --objects ."), refusal);
    }
}

async fn o3_nothing_runs_beside_an_owner(site: Site) {
    site.restore(MODERN);
    site.write([orphan_build()]).await;
    let _owner = Meta::open(site.kv().await).await.unwrap();
    let before = site.read("").await;
    assert_only_previews_work(&site, &format!("process {}", std::process::id()), "process");
    assert_eq!(site.read("").await, before);
}

#[tokio::test]
async fn o3_nothing_runs_beside_milvus() {
    let site = Site::etcd();
    site.restore(OLD);
    let endpoints = site.etcd.as_ref().unwrap().endpoints();
    let mut client = etcd_client::Client::connect(endpoints, None).await.unwrap();
    let lease = etcd_client::PutOptions::new()
        .with_lease(client.lease_grant(600, None).await.unwrap().id());
    client.put("by-dev/meta/session/datacoord", "{}", Some(lease)).await.unwrap();
    assert_only_previews_work(&site, "Milvus", "Milvus");
}

async fn gc_needs_adoption_and_says_why_it_keeps(site: Site) {
    restore_with_files(&site);
    assert_has(&site.ok("gc --grace 99999d"), "it is too recent");
    let stray = site.path("files/insert_log/471619722319495193/471619722319495200/7/100/8");
    fs::create_dir_all(stray.parent().unwrap()).unwrap();
    fs::File::create(&stray).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let (before, flushed) = (site.read(MILVUS).await, site.ok("show segments --state flushed"));
    assert_has(&site.ok("gc --sweep --objects files"), "/7/100/8");
    site.refuses("gc --grace 0s --run --objects files", "--adopt-objects");
    assert_eq!((site.read(MILVUS).await, files(&site.path("files")).len()), (before, 601));

    site.ok("gc --grace 0s --run --adopt-objects --objects files");
    assert!(site.json("show segments --state dropped").len() < 14);
    assert!(files(&site.path("files")).len() < 600 && stray.exists());
    site.ok("gc --run --sweep --objects files");
    assert!(!stray.exists());
    assert_eq!(site.ok("show segments --state flushed"), flushed);
    site.ok("check --objects files");
}

#[test]
fn a_file_that_makes_parquet_panic_is_only_named() {
    const NUMBER_OF_DICTIONARY_VALUES: usize = 156;
    let site = Site::rocksdb();
    site.restore(OLD);
    site.copy_files();
    let folder = "insert_log/471619722319495193/471619722319495200/471619722319695557/108";
    let file = files(&site.path("files").join(folder)).remove(0);
    let mut bytes = fs::read(&file).unwrap();
    bytes[NUMBER_OF_DICTIONARY_VALUES] += 2;
    fs::write(file, bytes).unwrap();
    let line = "sort --segment 471619722319695557 --run --objects files";
    let notes = expect(&mut site.command(line), 2).err;
    assert_has(&notes, folder);
    assert!(notes.lines().all(|line| line.starts_with("error: ")), "{notes}");
}

async fn sort_keeps_the_live_rows(site: Site) {
    restore_with_files(&site);
    let to_sort = || site.json("sort --all").iter().filter(|row| row["action"] == "sort").count();
    assert_eq!(to_sort(), 12);
    site.ok("sort --segment 471619722319695557 --run --objects files");
    assert_eq!(to_sort(), 11);
    site.refuses("sort --segment 471619722319695557", "Dropped");
    site.ok("sort --all --run --objects files");
    assert_eq!(to_sort(), 0);
    for collection in &items(&OLD.json("workload.json"))[1..3] {
        let shown = site.json(&format!("show collections --collection {}", collection["id"]));
        assert_eq!(shown[0]["num_rows"], collection["live_rows"]);
    }
    site.ok("check --objects files");
}
