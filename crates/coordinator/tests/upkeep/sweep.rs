//! Files that no record lists.

use std::assert_matches;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use segmeta_coordinator::{GarbageError, Keep};
use segmeta_model::{CompactionType, SegmentId};
use segmeta_testkit::{Site, on_each_backend};

use crate::bucket::Bucket;
use crate::common::{FILE, World, insert_logs};
use crate::support::{BIG, HOUR, files_in};

on_each_backend!(
    only_old_unused_and_unreserved_files_are_swept,
    a_file_that_is_listed_since_the_plan_stays,
    g4_a_failed_listing_gives_no_plan,
    g4_a_root_may_contain_slashes,
);

async fn only_old_unused_and_unreserved_files_are_swept(site: Site) {
    let world = World::open(&site).await;
    let (shard, bucket) = (world.create_collection("books").await, Bucket::new(&world.objects));
    world.create_index(&shard).await;
    let input = world.flush(&shard, BIG).await;
    world.build_indexes(&shard).await;
    world.final_report(&shard, world.grow(&shard).await, 10).await;
    let work = world.assign(CompactionType::Mix, &[input]).await;
    world.outputs(&work, &[BIG]).await;
    world.put("insert_log/9/9/9/100/1").await;
    world.put("insert_log/notes.txt").await;
    let staying = world.files().await;
    let stray = shard.key(SegmentId(5));
    world.put(&format!("insert_log/{stray}/100/1")).await;
    world.put(&format!("text_log/6/1/{stray}/100/terms")).await;
    world.put("index_files/7/1/2/3/graph").await;

    let young = world.meta.plan_sweep(&bucket).await.unwrap();
    assert_eq!((young.files.len(), young.kept[&Keep::TooRecent]), (0, 3));
    world.clock.advance(25 * HOUR);
    let plan = world.meta.plan_sweep(&bucket).await.unwrap();
    assert_eq!(
        plan.kept,
        [(Keep::InUse, 2), (Keep::UnknownCollection, 1), (Keep::UnknownFiles, 1)].into()
    );
    assert_matches!(world.meta.sweep(&bucket, &plan).await, Err(GarbageError::NotAdopted { .. }));
    world.adopt().await;
    assert_eq!(world.meta.sweep(&bucket, &plan).await.unwrap(), 3);
    assert_eq!(world.files().await, staying);
}

async fn a_file_that_is_listed_since_the_plan_stays(site: Site) {
    let world = World::open(&site).await;
    let (shard, bucket) = (world.create_collection("books").await, Bucket::new(&world.objects));
    let (mut late, logs) = (shard.flushed(5, &[]), insert_logs(6.into(), 2, BIG));
    world.put_logs(shard.key(late.id), &logs).await;
    world.clock.advance(25 * HOUR);
    let plan = world.meta.plan_sweep(&bucket).await.unwrap();
    assert_eq!(plan.files.len(), 2);
    logs.put_into(&mut late);
    world.meta.segments().commit(|segments| segments.add(late)).await.unwrap();
    world.adopt().await;
    assert_eq!(world.meta.sweep(&bucket, &plan).await.unwrap(), 0);
    world.assert_only_listed_logs_remain().await;
}

async fn g4_a_failed_listing_gives_no_plan(site: Site) {
    let world = World::open(&site).await;
    world.make_garbage("books").await;
    for steps in 1..8 {
        let plan = world.meta.plan_sweep(&Bucket::failing_after(&world.objects, steps)).await;
        assert_matches!(plan, Err(GarbageError::Objects { action: "list", .. }));
    }
}

async fn g4_a_root_may_contain_slashes(site: Site) {
    let world = World::open(&site).await;
    let shard = world.make_garbage("books").await;
    let root = PrefixStore::new(Bucket::new(&world.objects), "tenants/1/files");
    let (outside, stray) =
        (world.files().await, format!("delta_log/{}/1", shard.key(SegmentId(5))));
    for path in outside.iter().chain([&stray]) {
        root.put(&Path::from(path.as_str()), FILE.into()).await.unwrap();
    }
    world.meta.adopt_objects(&root).await.unwrap();
    let plan = world.meta.plan_sweep(&root).await.unwrap();
    assert_eq!(plan.files, [stray]);
    world.meta.sweep(&root, &plan).await.unwrap();
    world.meta.collect_garbage(&root).await.unwrap();
    assert_eq!(files_in(&root).await, crate::support::listed_logs(&world.meta.snapshot()));
    assert!(world.files().await.is_superset(&outside));
}
