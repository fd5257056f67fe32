//! Each update, against store faults and repeats, and the queries that show it.

use std::time::Duration;

use segmeta_compaction_task::group_by_trigger;
use segmeta_model::{
    CollectionId, CompactionTask, CompactionTaskState as State, CompactionType as Type, NodeId,
    PartitionId, PlanId, SegmentId, TaskId, TriggerId, UnixSeconds, keys,
};
use segmeta_store::MetaStore;
use segmeta_testkit::{START, Site, assert_fails, on_each_backend};

use crate::{PLAN, Rig, plans, segments, task};

on_each_backend!(
    every_update_survives_faults_and_repeats,
    a_clustering_holds_its_outputs_until_it_ends,
    every_ending_releases_the_inputs,
    similar_ids_are_kept_apart,
    a_trigger_may_span_collections,
);

fn after(seconds: i64) -> UnixSeconds {
    UnixSeconds(START.seconds().0 + seconds)
}

async fn every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mix = || task(1, Type::Mix, &[10, 11]);
    rig.prove(|tx| tx.add(CompactionTask { state: State::Completed, ..mix() })).await;
    assert_eq!(rig.state().require(PLAN).unwrap().state, State::Pipelining);
    for retries in 1..=2 {
        rig.prove(|tx| tx.assign(PLAN, NodeId(3))).await;
        rig.prove(|tx| tx.requeue(PLAN)).await;
        let stored = rig.state().require(PLAN).unwrap().clone();
        assert_eq!((stored.node_id, stored.retry_times), (NodeId(-1), retries));
    }
    rig.commit(|tx| tx.assign(PLAN, NodeId(4))).await;
    rig.prove(|tx| tx.update(PLAN, |task| task.result_segments = segments(&[12]))).await;
    assert!(!rig.state().holds(SegmentId(12)));
    for state in [State::MetaSaved, State::Completed, State::Cleaned] {
        rig.clock.advance(Duration::from_secs(10));
        rig.prove(|tx| tx.set_state(PLAN, state)).await;
    }
    rig.commit_nothing(|tx| tx.add(mix())).await.unwrap();
    let cleaned = CompactionTask {
        state: State::Cleaned,
        node_id: NodeId(4),
        result_segments: segments(&[12]),
        start_time: after(0),
        end_time: after(20),
        last_state_start_time: after(30),
        ..mix()
    };
    assert_eq!(rig.state().get(PLAN), Some(&cleaned));

    rig.prove(|tx| tx.remove(PLAN)).await;
    rig.commit(|tx| tx.add(CompactionTask { start_time: UnixSeconds(9), ..mix() })).await;
    rig.prove(|tx| tx.fail(PLAN, "no memory")).await;
    rig.commit_nothing(|tx| tx.fail(PLAN, "another reason")).await.unwrap();
    let failed = rig.state().require(PLAN).unwrap().clone();
    assert_eq!((&*failed.fail_reason, failed.start_time.0), ("no memory", 9));
}

async fn a_clustering_holds_its_outputs_until_it_ends(site: Site) {
    let mut rig = Rig::open(&site).await;
    let held =
        |rig: &Rig| [10, 20, 30].map(|id| rig.meta.store().snapshot().is_held(SegmentId(id)));
    rig.commit(|tx| tx.add(task(1, Type::Clustering, &[10]))).await;
    rig.commit(|tx| tx.update(PLAN, |task| task.analyze_task_id = TaskId(8))).await;
    rig.prove(|tx| tx.set_state(PLAN, State::Analyzing)).await;
    rig.prove(|tx| tx.assign(PLAN, NodeId(3))).await;
    assert_eq!(held(&rig), [true, false, false]);
    rig.prove(|tx| {
        tx.update(PLAN, |task| {
            (task.state, task.tmp_segments) = (State::MetaSaved, segments(&[20]))
        })
    })
    .await;
    for early in [State::Indexing, State::Completed] {
        assert_fails!(rig.commit_nothing(|tx| tx.set_state(PLAN, early)).await, IllegalTransition);
    }
    rig.prove(|tx| tx.set_state(PLAN, State::Statistic)).await;

    // Only one sort may take an unsorted output, and none may take an input.
    assert_fails!(rig.commit_nothing(|tx| tx.add(task(3, Type::Mix, &[20]))).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.add(task(3, Type::Sort, &[10]))).await, Conflict);
    rig.commit(|tx| tx.add(task(3, Type::Sort, &[20]))).await;
    assert_fails!(rig.commit_nothing(|tx| tx.add(task(5, Type::Sort, &[20]))).await, Conflict);
    assert_eq!(plans(rig.state().holders(SegmentId(20))), [1, 3]);
    assert_eq!(plans(rig.state().by_input(SegmentId(20))), [3]);
    rig.commit(|tx| tx.remove(PlanId(3))).await;

    rig.commit(|tx| tx.update(PLAN, |task| task.result_segments = segments(&[30]))).await;
    rig.prove(|tx| tx.set_state(PLAN, State::Indexing)).await;
    assert_eq!(held(&rig), [true; 3]);
    rig.prove(|tx| tx.set_state(PLAN, State::Completed)).await;
    assert_eq!(held(&rig), [false; 3]);
}

async fn every_ending_releases_the_inputs(site: Site) {
    let rig = Rig::open(&site).await;
    let paths: [&[State]; 3] =
        [&[State::MetaSaved, State::Completed], &[State::Failed], &[State::Timeout]];
    for (plan, path) in (1..).zip(paths) {
        let deletes = task(plan, Type::LevelZero, &[10]);
        rig.commit(|tx| tx.add(CompactionTask { partition_id: PartitionId::ALL, ..deletes })).await;
        assert_fails!(
            rig.commit_nothing(|tx| tx.add(task(9, Type::Mix, &[9, 10]))).await,
            Conflict
        );
        rig.commit(|tx| path.iter().try_for_each(|&state| tx.set_state(PlanId(plan), state))).await;
        assert!(!rig.state().holds(SegmentId(10)));
        assert_eq!(rig.state().require(PlanId(plan)).unwrap().end_time, after(0));
    }
}

async fn similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| [1, 10, 100].iter().try_for_each(|&id| tx.add(task(id, Type::Mix, &[id]))))
        .await;
    rig.commit(|tx| tx.remove(PlanId(10))).await;
    assert_eq!(
        rig.keys(keys::COMPACTION_TASK).await,
        [1, 100].map(|id| format!("meta/datacoord-meta/compaction-task/MixCompaction/5/{id}"))
    );
}

async fn a_trigger_may_span_collections(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| (1..=4).try_for_each(|id| tx.add(task(id, Type::Mix, &[id])))).await;
    let later = CompactionTask { trigger_id: TriggerId(6), ..task(5, Type::Sort, &[5]) };
    rig.commit(|tx| tx.add(later)).await;

    let state = rig.state();
    assert_eq!(plans(state.by_trigger(TriggerId(5))), [1, 2, 3, 4]);
    assert_eq!(plans(state.by_channel(&"dml_1v0".into())), [2, 4]);
    let groups = group_by_trigger(state.by_collection(CollectionId(2)));
    let groups: Vec<_> = groups.into_iter().map(|(id, tasks)| (id.0, plans(tasks))).collect();
    assert_eq!(groups, [(5, vec![1, 3]), (6, vec![5])]);
}
