use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use segmeta_kv::Write;
use segmeta_model::{
    CollectionId, CompactionTask, CompactionTaskState, FieldIndex, IndexInfo, PartitionId, PlanId,
    SegmentId, SegmentInfo, Stored, UnixSeconds,
};
use serde_json::{Value, json};

use crate::support::{MODERN, OLD, SEGMENTS, Site, assert_has, expect, ids, items};

crate::on_both_backends!(
    o4_listings_agree_with_milvus,
    modern_records_and_recovery_views_are_shown,
    o4_reading_never_writes_and_a_wrong_root_is_reported,
    watch_prints_changes,
);

const RECORDS: &str = "collections segments indexes segment-indexes checkpoints compactions \
    analyze-tasks partition-stats stats-tasks recovery-view";

pub(crate) fn segment(id: i64, parents: &[i64]) -> Write {
    let mut info =
        SegmentInfo::growing(SegmentId(id), CollectionId(1), PartitionId(2), "dml_0_1v0");
    info.compaction_from = parents.iter().copied().map(SegmentId).collect();
    Write::put(format!("{SEGMENTS}1/2/{id}"), info.encode())
}

async fn o4_listings_agree_with_milvus(site: Site) {
    site.restore(OLD);
    for collection in &items(&OLD.json("expected.json")["collections"])[..3] {
        let name = collection["name"].as_str().unwrap().to_uppercase();
        let shown = site.json(&format!("show segments --collection {name} --state FLUSHED"));
        let mut expected = items(&collection["segments"]).to_vec();
        expected.sort_by_key(|segment| segment["segmentID"].as_i64());
        assert_eq!(shown.len(), expected.len());
        for (shown, expected) in shown.iter().zip(expected) {
            assert_eq!(shown["id"], expected["segmentID"].to_string());
            assert_eq!(shown["collection_id"], collection["id"].to_string());
            assert_eq!(
                (&shown["num_rows"], &shown["state"]),
                (&expected["num_rows"], &expected["state"])
            );
            assert_eq!(shown["level"], "Legacy");
        }
        let channels = site.json(&format!("show checkpoints --collection {}", collection["id"]));
        let channels: Value = channels.iter().map(|row| row["channel"].clone()).collect();
        assert_eq!(channels, collection["virtual_channels"]);
    }
    let red = site.json("show segments --collection default.all_types --partition RED");
    assert!(!red.is_empty() && red.iter().all(|row| row["partition_id"] == "471619722319495200"));
    let channel = "BY-DEV-rootcoord-dml_0_471619722319495193v0";
    assert_eq!(site.json(&format!("show segments --state growing --channel {channel}")).len(), 1);
    assert_eq!(site.ok("show segments --format csv").lines().count(), 29);
    let detail = site.json("show segments --id 471619722319695557 --detail");
    assert!(detail[0]["record"]["binlogs"].is_array());

    let status = &site.json("status")[0];
    assert_eq!((&status["collections"], &status["owner"]), (&3.into(), &Value::Null));
    assert_eq!(status["segments_by_state"][2], json!({"state": "Dropped", "count": 14}));
    let screen = site.ok("status");
    assert_has(&screen, "2 Growing, 12 Flushed, 14 Dropped");
    assert!(screen.lines().count() <= 24);

    let parents = site.json("lineage 471619722319695557");
    let parents = ids(parents.iter().filter(|row| row["depth"] == 1).map(|row| &row["id"]));
    assert_eq!(parents, [471619722319895275, 471619722319895336]);
    assert_has(
        &site.ok("lineage 471619722319895275 --mermaid"),
        "s471619722319895275 --> s471619722319695557",
    );
}

async fn modern_records_and_recovery_views_are_shown(site: Site) {
    site.restore(MODERN);
    for records in RECORDS.split_whitespace() {
        let rows = site.json(&format!("show {records} --detail"));
        assert!(rows.iter().any(|row| row["record"].is_object()), "{records}");
        for format in ["table", "csv"] {
            let lines = site.ok(&format!("--format {format} show {records}")).lines().count();
            let served = ((records, format) == ("recovery-view", "table")).then_some(11);
            assert_eq!(lines, served.unwrap_or(rows.len()) + 1, "{records}");
        }
    }
    for collection in items(&MODERN.json("expected.json")["collections"]) {
        let view = &site.json(&format!("show recovery-view --collection {}", collection["id"]))[0];
        assert_eq!(view["channel"], collection["channel"]);
        for list in ["flushed", "growing", "level_zero"] {
            assert_eq!(ids(items(&view[list])), ids(items(&collection[format!("served_{list}")])));
        }
    }
    assert_eq!(site.json("show segments --level l0 --partition -1")[0]["id"], "469260409241603318");
    assert_eq!(site.json("show analyze-tasks --state finished")[0]["state"], "JobStateFinished");
    assert_has(&site.ok("show collections --detail"), "\"partition_name\"");
}

async fn o4_reading_never_writes_and_a_wrong_root_is_reported(site: Site) {
    site.restore(OLD);
    let before = site.read("").await;
    let reading = ["status", "show segments", "show indexes --collection indexed", "check"];
    for line in reading.into_iter().chain(["gc", "repair", "sort --all", "backup saved"]) {
        site.ok(line);
        for root in ["by-prod", "by-dev/meta"] {
            site.refuses(&format!("{line} --root-path {root}"), "one of: by-dev");
        }
    }
    site.refuses("watch --root-path by", "one of: by-dev");
    site.refuses("repair --run --root-path by", "one of: by-dev");
    assert_eq!(site.read("").await, before);
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

async fn watch_prints_changes(site: Site) {
    site.write([segment(7, &[]), segment(8, &[])]).await;
    let mut command = site.command("watch --format json --interval 20");
    let mut watch = Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let ready = BufReader::new(watch.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_has(&ready, "Watching");
    let (sender, lines) = mpsc::channel();
    let out = BufReader::new(watch.0.stdout.take().unwrap());
    std::thread::spawn(move || out.lines().try_for_each(|line| sender.send(line.unwrap())));
    for (write, change, fields) in [
        (segment(9, &[]), "added", Value::Null),
        (segment(9, &[7]), "updated", "compaction_from".into()),
        (Write::delete(segment(9, &[]).key), "removed", Value::Null),
    ] {
        site.write([write]).await;
        let line = lines.recv_timeout(Duration::from_secs(60)).unwrap();
        let event: Value = serde_json::from_str(&line).unwrap();
        assert_eq!([&event["change"], &event["kind"], &event["id"]], [change, "segment", "9"]);
        assert_eq!(event["fields"], fields);
    }
}

#[tokio::test]
async fn one_collection_is_shown_without_reading_another() {
    let site = Site::rocksdb();
    site.restore(OLD);
    site.write([Write::put(format!("{SEGMENTS}1/2/3"), [0xff])]).await;
    assert_has(&expect(&mut site.command("show segments"), 0).err, "cannot be decoded: 1.");
    let shown = expect(&mut site.command("show segments --collection indexed"), 0);
    assert!(shown.out.contains("Flushed") && shown.err.is_empty(), "{}", shown.err);
}

#[tokio::test]
async fn a_damaged_store_is_shown_with_a_warning_and_not_collected() {
    let site = Site::rocksdb();
    site.write([segment(2, &[]), Write::put(format!("{SEGMENTS}1/2/3"), [0xff])]).await;
    for line in ["status", "show segments", "lineage 2"] {
        let shown = expect(&mut site.command(line), 0);
        assert_has(&shown.out, "Growing");
        assert_has(&shown.err, "this is incomplete");
    }
    site.refuses("gc", "segmeta check");
}

#[tokio::test]
async fn watch_ends_when_etcd_is_gone() {
    let mut site = Site::etcd();
    site.write([segment(7, &[])]).await;
    let mut watch = Running(site.command("watch").stderr(Stdio::piped()).spawn().unwrap());
    let mut notes = BufReader::new(watch.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_has(&notes.next().unwrap(), "Watching");
    site.etcd.as_mut().unwrap().kill(0);
    let (sender, last) = mpsc::channel();
    std::thread::spawn(move || sender.send(notes.last()));
    assert_has(&last.recv_timeout(Duration::from_secs(60)).unwrap().unwrap(), "error: ");
    assert_eq!(watch.0.wait().unwrap().code(), Some(2));
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let mut command = crate::support::segmeta();
    let names = ["OBJECTS", "USER", "PASSWORD", "TLS", "TLS_CA", "FORMAT", "ROOT_PATH"];
    command.envs(names.map(|name| (format!("SEGMETA_{name}"), "")));
    expect(command.arg("check").arg("--store").arg(OLD.path("etcd.json")), 0);
}

#[tokio::test]
async fn a_lineage_shows_shared_and_collected_ancestors_and_survives_a_cycle() {
    let site = Site::rocksdb();
    site.write([segment(2, &[1]), segment(3, &[1]), segment(4, &[3, 2]), segment(9, &[9])]).await;
    let tree = "4 Growing L1, 0 rows\nmade from:\n├─ 2 Growing L1, 0 rows\n│  └─ 1 collected\n\
        └─ 3 Growing L1, 0 rows\n   └─ 1 collected (see above)\nmade into: nothing\n";
    assert_eq!(site.ok("lineage 4"), tree);
    assert_eq!(site.json("lineage 9").len(), 3);
    site.refuses("lineage 5", "segment 5");
}

#[tokio::test]
async fn status_names_a_stuck_task() {
    let site = Site::rocksdb();
    let task = |id, state| {
        let task = CompactionTask {
            plan_id: PlanId(id),
            state,
            start_time: UnixSeconds(1),
            ..Default::default()
        };
        Write::put(
            format!("by-dev/meta/datacoord-meta/compaction-task/{}/0/{id}", task.r#type),
            task.encode(),
        )
    };
    site.write([task(5, CompactionTaskState::Executing), task(6, CompactionTaskState::Cleaned)])
        .await;
    assert_has(&site.ok("status"), "compaction 5: executing, begun");
    assert_eq!(site.json("status")[0]["stuck_task_count"], 1);
}

#[tokio::test]
async fn odd_names_stay_text() {
    let site = Site::rocksdb();
    let name = "=1+1,\u{1b}[2J\nx";
    let index_info = IndexInfo {
        collection_id: 1.into(),
        index_id: 2.into(),
        index_name: name.into(),
        ..Default::default()
    };
    let index = FieldIndex { index_info, ..Default::default() };
    site.write([Write::put("by-dev/meta/field-index/1/2", index.encode())]).await;
    assert_has(&site.ok("show indexes"), r" =1+1,\u{1b}[2J\nx ");
    assert_has(&site.ok("show indexes --format csv"), r#","'=1+1,\u{1b}[2J\nx","#);
    assert_eq!(site.json("show indexes")[0]["name"], name);
}

#[tokio::test]
async fn long_listings_are_sorted_and_a_closed_pipe_ends_quietly() {
    let site = Site::rocksdb();
    site.write((1..3000).map(|id| segment(id, &[]))).await;
    assert_eq!(
        ids(site.json("show segments").iter().map(|row| &row["id"])),
        Vec::from_iter(1..3000)
    );
    assert_eq!(site.ok("show segments").lines().count(), 3000);
    for line in [
        "show segments",
        "show segments --format json",
        "show segments --format csv",
        "status",
        "completions zsh",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(expect(site.command(line).stdout(writer), 0).err, "");
    }
}
