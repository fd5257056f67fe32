//! What Milvus stored.

use std::collections::BTreeSet;

use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use segmeta_coordinator::Garbage;
use segmeta_segment::Segment;
use segmeta_testkit::{Fixture, Site, on_each_backend};
use serde_json::Value;

use crate::common::World;
use crate::support::{HOUR, files_in, listed_logs};

on_each_backend!(
    modern_views_are_as_expected,
    old_views_are_the_live_segments,
    collecting_the_old_fixture_leaves_every_live_file
);

async fn restored(site: &Site, fixture: Fixture) -> World {
    fixture.restore(&*site.kv().await).await;
    World::open(site).await
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn numbers(segments: &[Segment]) -> impl Iterator<Item = i64> {
    segments.iter().map(|segment| segment.id().0)
}

async fn modern_views_are_as_expected(site: Site) {
    let meta = restored(&site, Fixture::MODERN).await.meta.snapshot();
    let expected = Fixture::MODERN.json("expected.json");
    assert_eq!(items(&expected["collections"]).count(), 2);
    for collection in items(&expected["collections"]) {
        let view = meta.recovery_view(&collection["channel"].as_str().unwrap().into()).unwrap();
        let lists = [
            ("served_flushed", &view.flushed),
            ("served_growing", &view.growing),
            ("served_level_zero", &view.level_zero),
        ];
        for (name, served) in lists {
            let wanted: Vec<_> = items(&collection[name]).filter_map(Value::as_i64).collect();
            assert_eq!(numbers(served).collect::<Vec<_>>(), wanted, "{name}");
        }
        let version = view.stats_versions.values().next().map(|version| version.0);
        assert_eq!(version, collection["current_partition_stats_version"].as_i64());
    }
}

async fn old_views_are_the_live_segments(site: Site) {
    let meta = restored(&site, Fixture::MILVUS_2_3).await.meta.snapshot();
    let (mut flushed, mut wanted, mut growing) = (BTreeSet::new(), BTreeSet::new(), 0);
    for collection in items(&Fixture::MILVUS_2_3.json("expected.json")["collections"]) {
        wanted.extend(
            items(&collection["segments"]).filter_map(|segment| segment["segmentID"].as_i64()),
        );
        for channel in items(&collection["virtual_channels"]) {
            let view = meta.recovery_view(&channel.as_str().unwrap().into()).unwrap();
            assert!(view.resume_at.is_some());
            flushed.extend(numbers(&view.flushed));
            growing += view.growing.len();
        }
    }
    assert_eq!((flushed.len(), growing), (12, 2));
    assert_eq!(flushed, wanted);
}

async fn collecting_the_old_fixture_leaves_every_live_file(site: Site) {
    let world = restored(&site, Fixture::MILVUS_2_3).await;
    let folder = tempfile::tempdir().unwrap();
    let copy = LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    let before = listed_logs(&world.meta.snapshot());
    for path in &before {
        let bytes = std::fs::read(Fixture::MILVUS_2_3.path("files").join(path)).unwrap();
        copy.put(&Path::from(path.as_str()), bytes.into()).await.unwrap();
    }
    world.clock.advance(24 * 365 * HOUR);
    let live = world.meta.snapshot().segments.healthy().clone();
    assert!(world.meta.plan_garbage().due.iter().any(|due| matches!(due, Garbage::Build(_))));
    world.meta.adopt_objects(&copy).await.unwrap();
    let collected = world.meta.collect_garbage(&copy).await.unwrap();

    let after = world.reopen().await.meta.snapshot();
    assert_eq!(after.segments.healthy(), &live);
    assert_eq!(after.plan_garbage(&Default::default()).kept, []);
    assert_eq!((after.segments.len(), after.collections.iter().count()), (14, 3));
    let files = files_in(&copy).await;
    assert_eq!(files, listed_logs(&after));
    assert!(collected.files >= before.len() - files.len());
}
