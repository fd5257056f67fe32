//! Commits that take several requests, and restarts.

use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_kv::Limits;

use crate::prelude::*;

on_each_backend!(
    a1_a_compaction_survives_a_crash_after_each_request,
    a2_an_interrupted_flush_can_be_retried,
    e2_finished_tasks_cost_no_writes_at_start,
    f2_a_running_task_of_milvus_keeps_its_claim
);

async fn wide_mix(site: &Site) -> (World, Shard, Vec<SegmentId>, RewriteResult) {
    let (world, shard) = open_shard(site).await;
    let inputs = world.plant_flushed(&shard, 30).await;
    let work = world.assign(Kind::Mix, &inputs).await;
    let mut ids = work.ids.clone();
    let result = work.rewritten((0..3).map(|_| output(&mut ids, 100, 10)).collect());
    (world, shard, inputs, result)
}

/// Lets each try get one request further than the last.
async fn crash_until_stored(site: &Site) {
    let (mut world, shard, inputs, result) = wide_mix(site).await;
    let before = world.meta.snapshot();
    for requests in 0.. {
        world.kv.go_down_after(requests);
        let outcome = world.meta.complete_compaction(result.clone()).await;
        world = world.restart().await;
        if world.live(&shard) != inputs {
            break;
        }
        assert!(outcome.is_err());
        assert_eq!(before, world.meta.snapshot());
    }
    assert_swapped(&world, &shard, &result).await;
}

async fn assert_swapped(world: &World, shard: &Shard, result: &RewriteResult) {
    assert_eq!(
        world.live(shard),
        result.outputs.iter().map(|output| output.id).collect::<Vec<_>>()
    );
    for output in &result.outputs {
        assert_eq!(world.info(output.id).binlogs, output.logs.insert);
    }
    assert_eq!(world.task(result.plan).state, State::Completed);
    world.without_writes(world.meta.complete_compaction(result.clone())).await.unwrap();
}

async fn a1_a_compaction_survives_a_crash_after_each_request(site: Site) {
    crash_until_stored(&site).await;
}

#[tokio::test]
async fn a1_under_at_and_over_the_limit() {
    let site = |max_writes| Site::memory_with(Limits { max_writes, max_bytes: 1 << 20 });
    let (world, _, _, result) = wide_mix(&site(10_000)).await;
    let before = world.kv.traffic().writes;
    world.meta.complete_compaction(result).await.unwrap();
    let writes = world.kv.traffic().writes - before;
    for limit in [64, writes - 2, writes - 1, writes, writes + 1] {
        // A fresh store each time, so that the crashes after the point of no return are tried too.
        for requests in 0.. {
            let (world, shard, inputs, result) = wide_mix(&site(limit)).await;
            let (before, traffic) = (world.meta.snapshot(), world.kv.traffic());
            world.kv.go_down_after(requests);
            let outcome = world.meta.complete_compaction(result.clone()).await;
            let kv = world.kv.clone();
            let world = world.restart().await;
            if outcome.is_err() && world.live(&shard) == inputs {
                assert_eq!(before, world.meta.snapshot());
            } else {
                assert_swapped(&world, &shard, &result).await;
            }
            if kv.traffic().commits - traffic.commits < requests {
                outcome.unwrap();
                break;
            }
        }
    }
}

async fn a2_an_interrupted_flush_can_be_retried(site: Site) {
    let (mut world, shard) = open_shard(&site).await;
    for (requests, restarts) in (0..10).flat_map(|requests| [(requests, false), (requests, true)]) {
        let id = world.grow(&shard).await;
        let logs = insert_logs(LogId(1), 20, 5);
        let report = FlushReport { logs, ..world.final_report(&shard, id, 5).await };
        world.kv.go_down_after(requests);
        let outcome = world.meta.report_flush(report.clone()).await;
        assert!(requests > 0 || outcome.is_err());
        if restarts {
            world = world.restart().await;
        }
        world.kv.heal();
        world.meta.report_flush(report.clone()).await.unwrap();
        world = world.reopen().await;
        let info = world.info(id);
        assert_eq!((info.state, info.binlogs), (SegmentState::Flushed, report.logs.insert));
    }
}

async fn e2_finished_tasks_cost_no_writes_at_start(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let model =
        world.meta.plan_compaction(Kind::Mix, &[world.flush(&shard, 1).await]).await.unwrap();
    let world = world.reopen().await;
    let without_tasks = world.kv.traffic();
    world
        .meta
        .store()
        .commit(|tx| {
            let mut tasks = tx.edit::<CompactionTaskMeta>()?;
            (1..=5000).map(PlanId).try_for_each(|plan_id| {
                tasks.add(CompactionTask { plan_id, schema: None, ..model.clone() })?;
                tasks.fail(plan_id, "lost")
            })
        })
        .await
        .unwrap();
    let world = world.reopen().await;
    assert_eq!(world.meta.snapshot().compactions.iter().count(), 5000);
    assert_eq!(world.kv.traffic(), without_tasks);
}

async fn f2_a_running_task_of_milvus_keeps_its_claim(site: Site) {
    let world = open_fixture(&site, Fixture::MODERN).await;
    let task = world.task(PlanId(469260409241603193));
    let rival = world.meta.plan_compaction(Kind::Mix, &task.input_segments).await.unwrap();
    assert!(task.input_segments.iter().all(|id| world.is_claimed(*id)));
    refused!(world.start_compaction(&rival, None), Conflict);
    world.meta.fail_compaction(task.plan_id, "its worker is gone").await.unwrap();
    world.meta.start_compaction(&rival, None).await.unwrap();
}
