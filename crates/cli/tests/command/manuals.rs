//! Runs the README's command line, and the runbook's way out of a full etcd.

use std::process::Command;

use segmeta_kv::{Kv, Txn, Write};
use segmeta_testkit::Etcd;
use serde_json::Value;

use crate::support::{assert_has, expect, segmeta};

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The arguments of each line of a page that starts with `program`.
fn lines(page: &str, program: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(format!("{WORKSPACE}/{page}")).unwrap();
    let lines = text.lines().filter_map(|line| line.trim().strip_prefix(program));
    let words = lines.map(|line| line.split_whitespace().take_while(|word| *word != "#"));
    words.map(|words| words.map(String::from).collect()).collect()
}

#[test]
fn the_readme_shows_the_status_of_a_dump() {
    let [arguments] = &lines("README.md", "target/release/segmeta ")[..] else { panic!() };
    assert_has(&expect(segmeta().current_dir(WORKSPACE).args(arguments), 0).out, "12 Flushed");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_runbook_frees_a_full_etcd() {
    let etcd = Etcd::start_with(1, &["--quota-backend-bytes=4000000"]);
    let kv = etcd.kv().await;
    let put = async |byte| kv.commit(Txn::new([Write::put("key", vec![byte; 200_000])])).await;
    for byte in 0..200 {
        if put(byte).await.is_err() {
            break;
        }
    }
    assert_has(&put(200).await.unwrap_err().to_string(), "space");

    let (mut revision, mut printed) = (String::new(), String::new());
    for arguments in lines("docs/runbook.md", "etcdctl ") {
        let arguments = arguments.into_iter().map(|word| match word.as_str() {
            "etcd-0:2379" => etcd.endpoints().remove(0),
            "REVISION" => revision.clone(),
            _ => word,
        });
        printed = expect(Command::new("etcdctl").args(arguments), 0).out;
        if let Ok(status) = serde_json::from_str::<Value>(&printed) {
            revision = status[0]["Status"]["header"]["revision"].to_string();
        }
    }
    assert_eq!(printed, "");
    put(201).await.unwrap();
}
