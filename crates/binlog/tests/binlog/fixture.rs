//! Files that Milvus 2.3.5 wrote.

use std::fs;
use std::path::{Path, PathBuf};

use segmeta_binlog::{BloomKind, DeltaLog, InsertLog, KeyStats, Limits};

fn folder(kind: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/milvus-2.3/files").join(kind)
}

fn files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let mut all: Vec<_> =
        fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect();
    all.sort();
    all
}

fn insert_log(path: &Path) -> InsertLog {
    InsertLog::read(path.to_str().unwrap(), fs::read(path).unwrap().into(), Limits::default())
        .unwrap()
}

#[test]
fn every_file_reads_and_agrees_with_its_path() {
    let [inserts, deltas, stats] =
        ["insert_log", "delta_log", "stats_log"].map(|kind| files(&folder(kind)));
    assert_eq!(inserts.len() + deltas.len() + stats.len(), 600);
    for path in inserts {
        let InsertLog { origin, field, column, .. } = insert_log(&path);
        let ids = format!("{}/{}/{}/{field}", origin.collection, origin.partition, origin.segment);
        assert!(path.parent().unwrap().ends_with(ids) && !column.is_empty(), "{path:?}");
    }
    for path in deltas {
        let log = DeltaLog::read(
            path.to_str().unwrap(),
            fs::read(&path).unwrap().into(),
            Limits::default(),
        )
        .unwrap();
        assert!(!log.times.is_empty() && log.times.len() == log.keys.len(), "{path:?}");
    }
    for path in stats {
        let all = KeyStats::read(path.to_str().unwrap(), &fs::read(&path).unwrap()).unwrap();
        assert!(all.iter().all(|stats| stats.bloom_kind() == Some(BloomKind::Basic)), "{path:?}");
    }
}

#[test]
fn every_key_passes_its_segments_filters_and_rebuilding_them_gives_the_same_bits() {
    let mut segments: Vec<_> =
        files(&folder("stats_log")).iter().map(|path| path.parent().unwrap().to_owned()).collect();
    segments.dedup();
    assert_eq!(segments.len(), 28);
    for segment in segments {
        let same_field =
            folder("insert_log").join(segment.strip_prefix(folder("stats_log")).unwrap());
        let batches: Vec<_> =
            files(&same_field).iter().map(|path| insert_log(path).column).collect();
        let mut theirs = Vec::new();
        for path in files(&segment) {
            theirs.extend(KeyStats::read("stats", &fs::read(path).unwrap()).unwrap());
        }
        for keys in &batches {
            let passes = |key| theirs.iter().any(|stats| stats.may_contain(key));
            assert!(keys.iter().flatten().all(passes), "{segment:?}");
            let is_rebuilt = theirs.iter().any(|stats| {
                let mut ours = emptied(stats);
                keys.iter().flatten().for_each(|key| ours.insert(key));
                ours == *stats
            });
            assert!(is_rebuilt, "{segment:?}");
        }
    }
}

/// Without its keys but with its size, which Milvus 2.3 chose for another rate than ours.
fn emptied(stats: &KeyStats) -> KeyStats {
    use base64::Engine as _;
    use base64::engine::general_purpose::URL_SAFE;

    let mut json: serde_json::Value = serde_json::from_slice(&stats.encode()).unwrap();
    let mut bits = URL_SAFE.decode(json["bf"]["b"].as_str().unwrap()).unwrap();
    bits[8..].fill(0);
    json["bf"]["b"] = URL_SAFE.encode(bits).into();
    (json["minPk"], json["maxPk"]) = Default::default();
    KeyStats::read("emptied", json.to_string().as_bytes()).unwrap().remove(0)
}
