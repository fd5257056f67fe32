//! Files go after their records, whatever fails in between.

use std::assert_matches;

use segmeta_coordinator::{Config, GarbageError};
use segmeta_kv::{KvExt, Write};
use segmeta_model::{CompactionType, LogId};
use segmeta_segment::Logs;
use segmeta_testkit::{Site, on_each_backend};

use crate::bucket::Bucket;
use crate::common::{World, log};
use crate::support::{HOUR, listed_logs, raw};

on_each_backend!(
    a_crash_at_each_commit_is_resumed,
    an_object_store_failure_at_each_step_is_resumed,
    commits_are_bounded,
    leftovers_of_failed_and_requeued_attempts_go,
    leftovers_of_level_zero_attempts_go,
    an_ended_task_spares_what_others_wrote_to_its_output,
    a_note_waits_while_its_files_are_pinned,
);

async fn resume(world: World) -> World {
    let world = world.restart().await;
    assert!(world.files().await.is_superset(&listed_logs(&world.meta.snapshot())));
    world.try_collect().await.unwrap();
    assert_eq!(world.meta.plan_garbage(), Default::default());
    world.assert_only_listed_logs_remain().await;
    world
}

async fn a_crash_at_each_commit_is_resumed(site: Site) {
    let mut world = World::open(&site).await;
    world.adopt().await;
    for commits in 0.. {
        world.make_garbage(&format!("books_{commits}")).await;
        world.kv.go_down_after(commits);
        let result = world.try_collect().await;
        world = resume(world).await;
        if result.is_ok() {
            return assert!(commits >= 2);
        }
    }
}

async fn an_object_store_failure_at_each_step_is_resumed(site: Site) {
    let mut world = World::open(&site).await;
    world.adopt().await;
    for steps in 0.. {
        world.make_garbage(&format!("books_{steps}")).await;
        let result =
            world.meta.collect_garbage(&Bucket::failing_after(&world.objects, steps)).await;
        world = resume(world).await;
        match result {
            Ok(_) => return assert!(steps > 4),
            Err(error) => assert_matches!(error, GarbageError::Objects { .. }),
        }
    }
}

async fn commits_are_bounded(site: Site) {
    let mut config = Config::default();
    config.garbage.batch = 4;
    let world = World::open_with(&site, config).await;
    let shard = world.create_collection("books").await;
    let world = world.with_segments((1..=10).map(|id| shard.dropped(id, &[]))).await;
    let commits = || world.meta.store().snapshot().commit_number();
    let before = commits();
    assert_eq!(world.meta.remove_garbage(&world.meta.plan_garbage().due).await.unwrap(), 10);
    assert_eq!(commits() - before, 3);
}

async fn leftovers_of_failed_and_requeued_attempts_go(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let first = world.assign(CompactionType::Mix, &[world.flush(&shard, 10).await]).await;
    let plan = first.task.plan_id;
    world.outputs(&first, &[10]).await;
    world.meta.requeue_compaction(plan, first.attempt).await.unwrap();
    let second = world.meta.assign_compaction(plan, crate::common::NODE).await.unwrap();
    world.outputs(&second, &[5, 5]).await;
    assert_eq!(world.collect().await.files, 0);
    world.clock.advance(4 * HOUR);
    assert_eq!(world.collect().await.files, 2);
    world.meta.fail_compaction(plan, "lost").await.unwrap();
    world.clock.advance(25 * HOUR);
    assert_eq!(world.collect().await.files, 4);
    world.assert_only_listed_logs_remain().await;
}

async fn leftovers_of_level_zero_attempts_go(site: Site) {
    let world = World::open(&site).await;
    let shard = world.create_collection("books").await;
    let target = world.flush(&shard, 10).await;
    let first = world.assign(CompactionType::LevelZero, &[world.delete(&shard, 1).await]).await;
    world.targets(&first).await;
    world.meta.requeue_compaction(first.task.plan_id, first.attempt).await.unwrap();
    let second =
        world.meta.assign_compaction(first.task.plan_id, crate::common::NODE).await.unwrap();
    world.meta.complete_level_zero(second.applied(world.targets(&second).await)).await.unwrap();
    world.clock.advance(25 * HOUR);
    assert_eq!(world.collect().await.files, 2);
    assert_eq!(world.info(target).deltalogs.len(), 1);
    world.assert_only_listed_logs_remain().await;
}

async fn an_ended_task_spares_what_others_wrote_to_its_output(site: Site) {
    let world = World::open(&site).await;
    let shard = world.make_garbage("books").await;
    let id: LogId = world.meta.allocate_id().await.unwrap();
    let (output, unreported) = (world.live(&shard)[0], Logs::deltas([log(id, 1)]));
    world.put_logs(shard.key(output), &unreported).await;
    assert_eq!(world.collect().await.records, 3);
    world.meta.segments().commit(|segments| segments.add_logs(output, unreported)).await.unwrap();
    world.assert_only_listed_logs_remain().await;
}

async fn a_note_waits_while_its_files_are_pinned(site: Site) {
    let world = World::open(&site).await;
    let shard = world.make_garbage("books").await;
    world.meta.remove_garbage(&world.meta.plan_garbage().due).await.unwrap();
    let pin = raw(format!("meta/datacoord-meta/snapshot/{}/1", shard.collection), "pin");
    let world = world.with_keys(vec![pin.clone()]).await;
    assert_eq!(world.collect().await.files, 0);
    world.kv.write_non_atomically(vec![Write { value: None, ..pin }]).await.unwrap();
    resume(world).await;
}
