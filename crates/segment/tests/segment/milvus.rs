//! What Milvus wrote.

use segmeta_kv::KeyRange;
use segmeta_testkit::Fixture;
use serde_json::Value;

use crate::support::*;

on_each_backend!(milvus_2_3_loads_to_what_milvus_answered, modern_records_load_and_survive_updates);

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

async fn milvus_2_3_loads_to_what_milvus_answered(site: Site) {
    let fixture = Fixture::MILVUS_2_3;
    fixture.restore(&site.kv().await).await;
    let state = Rig::open(&site).await.state();
    assert_eq!(
        (state.len(), [FLUSHED, GROWING, DROPPED].map(|it| state.count_by_state(it))),
        (28, [12, 2, 14])
    );

    let expected = fixture.json("expected.json");
    assert!(items(&expected["collections"]).len() >= 3);
    for collection in items(&expected["collections"]) {
        let id = CollectionId(number(&collection["id"]));
        let mut listed: Vec<_> = items(&collection["segments"])
            .iter()
            .map(|it| ["segmentID", "partitionID", "num_rows"].map(|name| number(&it[name])))
            .collect();
        let flushed = Filter::new().collection(id).states([FLUSHED]);
        let mut found: Vec<_> =
            state.select(&flushed).map(|it| [it.id().0, it.partition().0, it.rows()]).collect();
        listed.sort();
        found.sort();
        assert_eq!(found, listed);
        assert_eq!(
            collection["statistics"][0]["value"],
            state.collection_usage(id).rows.to_string()
        );
    }

    let mut paths = std::collections::BTreeSet::new();
    for segment in state.iter() {
        paths.extend(segment.logs().paths(segment.key()).map(|(_, path, _)| path));
    }
    assert_eq!(paths.len(), 600);
    for path in paths {
        assert!(fixture.path("files").join(&path).is_file(), "{path}");
    }
}

async fn modern_records_load_and_survive_updates(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
    let state = rig.state();
    let expected = Fixture::MODERN.json("expected.json");
    let listed: Vec<_> =
        items(&expected["collections"]).iter().flat_map(|it| items(&it["segments"])).collect();
    assert_eq!((state.len(), listed.len(), state.orphan_logs().count()), (16, 16, 0));
    let mut inline = SegmentId(0);
    for entry in listed {
        let segment = state.require(SegmentId(number(&entry["id"]))).unwrap();
        assert_eq!(entry["state"], segment.state().to_string());
        assert_eq!(entry["level"], segment.level().to_string());
        assert_eq!(entry["rows"], segment.rows());
        match entry["what"].as_str().unwrap() {
            "logs inline, by path" => inline = segment.id(),
            "manifest, no log keys" => assert_eq!(segment.size(), 7_306_000),
            _ => assert!(!segment.logs().is_empty()),
        }
    }

    // Changing every record and changing it back must restore each byte.
    let read = async || rig.kv.read(KeyRange::prefix("by-dev/meta/")).await.unwrap();
    let before = read().await;
    for step in [1, -1] {
        rig.commit(|tx| tx.update_where(&Filter::new(), |info| info.data_version += step)).await;
    }
    let after = read().await;
    let moved = format!("/{inline}");
    for (key, value) in &before {
        let name = String::from_utf8_lossy(key);
        assert_eq!(
            after.get(key) == Some(value),
            !(name.contains(keys::SEGMENT) && name.ends_with(&moved)),
            "{name}"
        );
    }
    let logs = get(&rig.reopen().await, inline).logs();
    assert!(!logs.is_empty() && logs == state.require(inline).unwrap().logs());
}
