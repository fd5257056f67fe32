//! Mixes and sorts.

use crate::flushed;
use crate::prelude::*;

on_each_backend!(
    c2_a_result_delivered_twice_counts_once,
    c3_one_result_wins,
    f1_every_end_releases_the_claim,
    f1_a_busy_segment_spoils_the_whole_claim,
    f2_tasks_go_on_after_a_restart_in_any_state,
    s1_deletes_survive_a_sort,
    s3_positions_cover_all_rows,
    only_a_manifest_without_totals_may_hide_deletes,
    completing_names_the_outputs_with_rows,
    bad_plans_and_results_change_nothing,
    outputs_that_milvus_did_not_record_are_not_doubled
);

async fn c2_a_result_delivered_twice_counts_once(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let inputs = [world.flush(&shard, 5).await, world.flush(&shard, 7).await];
    let mixed = world.mix(&inputs, &[12, 0]).await;
    assert_eq!(world.live(&shard), mixed[..1]);
    assert_eq!(world.info(mixed[0]).compaction_from, inputs);
    assert!(inputs.iter().all(|id| world.info(*id).compacted));
    let sorted = world.rewrite(Kind::Sort, &mixed[..1], &[12]).await;
    assert_eq!(world.reopen().await.live(&shard), sorted);
}

async fn c3_one_result_wins(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let input = [world.flush(&shard, 5).await];
    let (rival, old) = (
        world.meta.plan_compaction(Kind::Sort, &input).await.unwrap(),
        world.assign(Kind::Mix, &input).await,
    );
    let plan = old.task.plan_id;
    refused!(world.start_compaction(&rival, None), Conflict);
    refused!(world.assign_compaction(plan, NodeId(8)), Conflict);
    world.twice(async |meta| meta.requeue_compaction(plan, old.attempt).await).await;
    let new = world.meta.assign_compaction(plan, NodeId(8)).await.unwrap();
    assert!(new.ids.start >= old.ids.end);
    refused!(
        world.complete_compaction(old.rewritten(world.outputs(&old, &[5]).await)),
        StaleAttempt
    );
    world.meta.complete_compaction(new.rewritten(world.outputs(&new, &[5]).await)).await.unwrap();
    refused!(
        world.complete_compaction(new.rewritten(world.outputs(&new, &[2, 3]).await)),
        Conflict
    );
    refused!(world.start_compaction(&rival, None), Conflict);
    refused!(world.fail_compaction(plan, "late"), IllegalTransition);
}

async fn f1_every_end_releases_the_claim(site: Site) {
    let (mut world, shard) = open_shard(&site).await;
    for (end, state) in [
        ("success", State::Completed),
        ("failure", State::Failed),
        ("timeout", State::Timeout),
        ("cancellation", State::Failed),
        ("drop", State::Failed),
    ] {
        let input = world.flush(&shard, 5).await;
        let work = world.assign(Kind::Mix, &[input]).await;
        let (plan, result) = (work.task.plan_id, work.rewritten(world.outputs(&work, &[5]).await));
        assert!(world.is_claimed(input));
        world
            .twice(async |meta| match end {
                "success" => meta.complete_compaction(result.clone()).await.map(drop),
                "timeout" => meta.time_out_compaction(plan).await,
                "drop" => meta.drop_channel(&shard.channel).await,
                _ => meta.fail_compaction(plan, end).await,
            })
            .await;
        assert!(!world.is_claimed(input));
        world = world.reopen().await;
        assert_eq!((world.task(plan).state, world.is_claimed(input)), (state, false));
        if state != State::Completed {
            refused!(world.complete_compaction(result), IllegalTransition);
        }
    }
}

async fn f1_a_busy_segment_spoils_the_whole_claim(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let ids = world.plant_flushed(&shard, 3).await;
    let claim = world.meta.segments().claim(&ids[2..]).unwrap();
    let task = world.meta.plan_compaction(Kind::Mix, &ids).await.unwrap();
    assert_fails!(world.meta.segments().claim(&ids), Conflict);
    refused!(world.start_compaction(&task, None), Conflict);
    assert!(!world.is_claimed(ids[0]));
    world.meta.start_compaction(&task, Some(claim)).await.unwrap();
    assert!(ids.iter().all(|id| world.is_claimed(*id)));
}

async fn f2_tasks_go_on_after_a_restart_in_any_state(site: Site) {
    let (mut world, shard) = open_shard(&site).await;
    for kind in [Kind::Mix, Kind::Sort] {
        let input = world.flush(&shard, 5).await;
        let task = world.meta.plan_compaction(kind, &[input]).await.unwrap();
        world.meta.start_compaction(&task, None).await.unwrap();
        world = world.reopen().await;
        assert!(world.is_claimed(input));
        let work = world.meta.assign_compaction(task.plan_id, NODE).await.unwrap();
        world = world.reopen().await;
        assert!(world.is_claimed(input));
        world
            .meta
            .complete_compaction(work.rewritten(world.outputs(&work, &[5]).await))
            .await
            .unwrap();
        world = world.reopen().await;
        assert_eq!(world.task(task.plan_id).state, State::Completed);
    }
}

async fn s1_deletes_survive_a_sort(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (input, position) = (world.flush(&shard, 5).await, world.position(&shard).await);
    let deletes = |id| FlushReport {
        segment: input,
        rows: 5,
        logs: Logs::deltas([log(LogId(id), 1)]),
        position: position.clone(),
        ..FlushReport::default()
    };
    let work = world.assign(Kind::Sort, &[input]).await;
    world.meta.report_flush(deletes(1)).await.unwrap();
    refused!(world.complete_compaction(work.rewritten(world.outputs(&work, &[5]).await)), Conflict);
    world.meta.requeue_compaction(work.task.plan_id, work.attempt).await.unwrap();
    let work = world.meta.assign_compaction(work.task.plan_id, NODE).await.unwrap();
    world.meta.complete_compaction(work.rewritten(world.outputs(&work, &[4]).await)).await.unwrap();
    world.without_writes(world.meta.report_flush(deletes(1))).await.unwrap();
    refused!(world.report_flush(deletes(2)), Conflict);
}

async fn only_a_manifest_without_totals_may_hide_deletes(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let shrink = async |stats| {
        let id = world.meta.allocate_id().await.unwrap();
        let (state, manifest_path) = (SegmentState::Flushed, "v1".into());
        world
            .plant([SegmentInfo {
                state,
                num_of_rows: 5,
                manifest_path,
                stats,
                ..shard.growing(id)
            }])
            .await;
        let work = world.assign(Kind::Mix, &[id]).await;
        world.meta.complete_compaction(work.rewritten(world.outputs(&work, &[3]).await)).await
    };
    assert_eq!(world.info(shrink(None).await.unwrap()[0]).num_of_rows, 3);
    assert_fails!(shrink(Some(Statistics::default())).await, Invalid);
}

async fn completing_names_the_outputs_with_rows(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let work = world.assign(Kind::Mix, &[world.flush(&shard, 5).await]).await;
    let result = work.rewritten(world.outputs(&work, &[2, 0, 3]).await);
    let before = world.meta.snapshot();
    for _ in 0..2 {
        let made = world.meta.complete_compaction(result.clone()).await.unwrap();
        assert_eq!((made.len(), made), (2, world.live(&shard)));
    }
    assert_ne!(before, world.meta.snapshot());
}

async fn s3_positions_cover_all_rows(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (early, late) = (world.flush(&shard, 1).await, world.flush(&shard, 1).await);
    let mixed = world.info(world.mix(&[late, early], &[2]).await[0]);
    assert_eq!(mixed.start_position, world.info(early).start_position);
    assert_eq!(mixed.dml_position, world.info(late).dml_position);
    let (import, committed) = (world.flush(&shard, 1).await, Timestamp(u64::MAX / 4));
    let commit = world
        .meta
        .segments()
        .commit(|tx| tx.update(import, |info| info.commit_timestamp = committed));
    commit.await.unwrap();
    let copy = world.info(world.mix(&[import], &[1]).await[0]);
    assert_eq!(copy.dml_position.map(|position| position.timestamp), Some(committed));
    // These rows may be of any age, so every delete must still reach them.
    let undated = world.plant_flushed(&shard, 1).await[0];
    assert_eq!(world.info(world.mix(&[mixed.id, undated], &[3]).await[0]).start_position, None);
}

async fn bad_plans_and_results_change_nothing(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (one, two) = (world.flush(&shard, 5).await, world.flush(&shard, 5).await);
    let foreign = world.flush(&world.create_collection("other").await, 5).await;
    refused!(world.plan_compaction(Kind::Mix, &[]), Invalid);
    refused!(world.plan_compaction(Kind::Mix, &[SegmentId(1)]), NotFound);
    for (kind, other) in [
        (Kind::Mix, one),
        (Kind::Mix, foreign),
        (Kind::Sort, two),
        (Kind::LevelZero, two),
        (CompactionType::Undefined, two),
    ] {
        let task = world.meta.plan_compaction(kind, &[one, other]).await.unwrap();
        refused!(world.start_compaction(&task, None), Invalid);
    }
    let work = world.assign(Kind::Mix, &[one, two]).await;
    let good = work.rewritten(world.outputs(&work, &[4, 6]).await);
    let spoilers: [fn(&mut RewriteResult); 7] = [
        |result| result.read.clear(),
        |result| result.outputs.truncate(1),
        |result| result.outputs[1].rows = i64::MAX,
        |result| result.outputs[1].id = SegmentId(1),
        |result| result.outputs[1].id = result.outputs[0].id,
        |result| result.outputs[1].logs = Logs::default(),
        |result| (result.outputs[0].rows, result.outputs[1].rows) = (-1, 11),
    ];
    for spoil in spoilers {
        let mut result = good.clone();
        spoil(&mut result);
        refused!(world.complete_compaction(result), Invalid);
    }
    refused!(world.complete_level_zero(work.applied(Vec::new())), Invalid);
    refused!(world.publish_clustering(good.plan), Invalid);
    refused!(world.fail_compaction(PlanId(1), "unknown"), NotFound);
    world.meta.complete_compaction(good).await.unwrap();
}

async fn outputs_that_milvus_did_not_record_are_not_doubled(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (input, other) = (world.flush(&shard, 5).await, world.flush(&shard, 1).await);
    let interrupt = async |work: &Assignment| {
        let id = SegmentId(work.ids.end - 1);
        world.plant([SegmentInfo { compaction_from: vec![input], ..flushed(&shard, id, 5) }]).await;
        id
    };
    let work = world.assign(Kind::Mix, &[input]).await;
    let (plan, stray) = (work.task.plan_id, interrupt(&work).await);
    let merger = world.meta.plan_compaction(Kind::Mix, &[stray, other]).await.unwrap();
    refused!(world.start_compaction(&merger, None), Conflict);
    refused!(world.complete_compaction(work.rewritten(world.outputs(&work, &[5]).await)), Conflict);
    world.meta.requeue_compaction(plan, work.attempt).await.unwrap();
    assert_eq!(world.live(&shard), [input, other]);

    // Once the input is retired too, the output is the only copy.
    let work = world.meta.assign_compaction(plan, NODE).await.unwrap();
    let copy = interrupt(&work).await;
    world.meta.segments().commit(|segments| segments.retire(&[input])).await.unwrap();
    refused!(world.requeue_compaction(plan, work.attempt), Conflict);
    world.meta.fail_compaction(plan, "interrupted").await.unwrap();
    assert_eq!(world.live(&shard), [other, copy]);
}
