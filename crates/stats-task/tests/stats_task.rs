//! Stats tasks, on every backend.

use std::collections::{BTreeMap, BTreeSet};

use segmeta_model::{
    Attempt, CollectionId, JobState, NodeId, PartitionId, SegmentId, StatsSubJob, StatsTask,
    TaskId, keys,
};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{MetaStore, Store};
use segmeta_testkit::{Fixture, Meter, Rig, Site, assert_fails, on_each_backend};

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    bad_input_changes_nothing,
    b5_similar_ids_are_kept_apart,
    f2_only_an_unfinished_sort_holds_its_input,
    milvus_2_3_has_no_tasks,
    milvus_records_load_and_keep_unknown_fields,
    random_histories_match_a_model,
    tasks_are_counted_by_collection_and_state,
);

const ID: TaskId = TaskId(1);
const SORT: StatsSubJob = StatsSubJob::Sort;

fn task(id: i64, segment: i64, kind: StatsSubJob) -> StatsTask {
    StatsTask {
        task_id: TaskId(id),
        collection_id: CollectionId(1 + segment % 2),
        partition_id: PartitionId(3),
        insert_channel: "dml_0_1v0".into(),
        segment_id: SegmentId(segment),
        target_segment_id: SegmentId(if kind == SORT { segment + 1000 } else { segment }),
        sub_job_type: kind,
        ..Default::default()
    }
}

fn ids<'a>(tasks: impl Iterator<Item = &'a StatsTask>) -> BTreeSet<i64> {
    tasks.map(|task| task.task_id.0).collect()
}

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::<StatsTaskMeta>::open(&site).await;
    rig.prove(|tx| tx.add(StatsTask { state: JobState::Failed, ..task(1, 5, SORT) })).await;
    let attempt = rig.prove_once(|tx| tx.job(ID).next_attempt()).await;
    rig.prove(|tx| tx.job(ID).assign(attempt, NodeId(3))).await;
    rig.prove(|tx| tx.job(ID).requeue(attempt)).await;
    let attempt = Attempt(attempt.0 + 1);
    rig.prove(|tx| tx.mark_recyclable(ID)).await;
    assert_eq!(rig.state().recyclable().count(), 0);
    rig.prove(|tx| tx.job(ID).finish(attempt, ())).await;
    rig.commit_nothing(|tx| tx.add(task(1, 5, SORT))).await.unwrap();

    let finished = StatsTask {
        state: JobState::Finished,
        version: Attempt(2),
        node_id: NodeId(3),
        can_recycle: true,
        ..task(1, 5, SORT)
    };
    assert_eq!(rig.state().recyclable().collect::<Vec<_>>(), [&finished]);
    rig.prove(|tx| tx.remove(ID)).await;
    assert_eq!(rig.state(), StatsTaskMeta::default());
    rig.prove(|tx| tx.add(task(1, 5, SORT))).await;
    rig.prove(|tx| tx.job(ID).fail(Attempt(0), "no memory")).await;
    assert_eq!(rig.state().for_segment(SegmentId(5), SORT).unwrap().fail_reason, "no memory");
}

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::<StatsTaskMeta>::open(&site).await;
    let good = || task(1, 5, SORT);
    for bad in [
        task(0, 5, SORT),
        task(1, 0, SORT),
        task(1, 5, StatsSubJob::None),
        StatsTask { collection_id: CollectionId(0), ..good() },
        StatsTask { partition_id: PartitionId::ALL, ..good() },
        StatsTask { target_segment_id: SegmentId(-1), ..good() },
        StatsTask { target_segment_id: SegmentId(0), ..good() },
        StatsTask { target_segment_id: SegmentId(5), ..good() },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(bad)).await, Invalid);
    }
    let slashed = StatsTask { insert_channel: "a/b".into(), ..good() };
    assert_fails!(rig.commit_nothing(|tx| tx.add(slashed)).await, InvalidChannel);
    assert_fails!(rig.commit_nothing(|tx| tx.mark_recyclable(ID)).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).next_attempt()).await, NotFound);

    rig.commit(|tx| tx.add(good())).await;
    let attempt = rig.commit(|tx| tx.job(ID).next_attempt()).await;
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).finish(Attempt(0), ())).await, StaleAttempt);
    rig.commit(|tx| tx.job(ID).fail(attempt, "lost")).await;
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).finish(attempt, ())).await, IllegalTransition);
    for rival in [task(2, 5, SORT), task(1, 7, SORT), task(1, 5, StatsSubJob::Bm25)] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(rival)).await, Conflict);
    }
}

async fn b5_similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::<StatsTaskMeta>::open(&site).await;
    rig.commit(|tx| [1, 10, 100].into_iter().try_for_each(|id| tx.add(task(id, id, SORT)))).await;
    rig.commit(|tx| tx.remove(TaskId(10))).await;
    assert_eq!(
        rig.keys(keys::STATS_TASK).await,
        ["1", "100"].map(|id| format!("meta/datacoord-meta/stats-task/{id}"))
    );
}

async fn f2_only_an_unfinished_sort_holds_its_input(site: Site) {
    let mut rig = Rig::<StatsTaskMeta>::open(&site).await;
    let is_held = async |rig: &Rig<StatsTaskMeta>, segment| {
        rig.meta.store().commit(|tx| Ok(tx.is_held(SegmentId(segment)))).await.unwrap()
    };
    rig.commit(|tx| tx.add(task(2, 5, StatsSubJob::TextIndex))).await;
    rig.commit(|tx| tx.add(task(3, 5, StatsSubJob(99)))).await;
    assert!(!is_held(&rig, 5).await);
    rig.commit(|tx| tx.add(task(1, 5, SORT))).await;
    rig = rig.reopen().await;
    assert!(is_held(&rig, 5).await && !is_held(&rig, 1005).await);
    rig.commit(|tx| tx.job(ID).fail(Attempt(0), "lost")).await;
    rig = rig.reopen().await;
    assert!(!is_held(&rig, 5).await);
}

async fn milvus_2_3_has_no_tasks(site: Site) {
    // Its `statslog` keys begin like those of stats tasks.
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    assert_eq!(Rig::<StatsTaskMeta>::open(&site).await.state().iter().count(), 0);
}

async fn milvus_records_load_and_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::<StatsTaskMeta>::open(&site).await;
    let state = rig.state();
    let sort = state.require(TaskId(469260409241604002)).unwrap();
    assert!(state.holds(SegmentId(469260409241603479)));
    assert_eq!(ids(state.recyclable()), [469260409241604034].into());
    assert!(!sort.unknown.as_bytes().is_empty());

    rig.commit(|tx| tx.job(sort.task_id).finish(sort.version, ())).await;
    let rig = rig.reopen().await;
    let finished = StatsTask { state: JobState::Finished, ..sort.clone() };
    assert_eq!(rig.state().get(sort.task_id), Some(&finished));

    for (collection, tasks) in [(sort.collection_id, 2), (CollectionId(1), 0)] {
        let builder = Store::builder().with::<StatsTaskMeta>();
        let store = builder.open_collection(rig.kv.clone(), collection).await.unwrap();
        assert_eq!(store.snapshot().get::<StatsTaskMeta>().unwrap().iter().count(), tasks);
    }
}

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::<StatsTaskMeta>::open(&site).await;
    let mut model: BTreeMap<i64, StatsTask> = BTreeMap::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..60 {
            let (number, segment) = (rng.i64(1..7), rng.i64(1..4));
            let id = TaskId(number);
            let (result, is_allowed) = match rng.u8(..5) {
                0 | 1 => {
                    let new = task(number, segment, StatsSubJob(rng.i32(1..3)));
                    let twin = model.values().find(|old| {
                        (old.segment_id, old.sub_job_type) == (new.segment_id, new.sub_job_type)
                    });
                    let is_allowed =
                        twin.map_or(!model.contains_key(&number), |twin| twin.task_id == id);
                    if is_allowed {
                        let stored = StatsTask { state: JobState::Init, ..new.clone() };
                        model.entry(number).or_insert(stored);
                    }
                    (rig.commit_through_faults(|tx| tx.add(new.clone())).await, is_allowed)
                }
                2 => {
                    model.remove(&number);
                    (rig.commit_through_faults(|tx| tx.remove(id)).await, true)
                }
                3 => (
                    rig.commit_through_faults(|tx| tx.mark_recyclable(id)).await,
                    model.get_mut(&number).map(|task| task.can_recycle = true).is_some(),
                ),
                _ => (
                    rig.commit_through_faults(|tx| tx.job(id).finish(Attempt(0), ())).await,
                    model.get_mut(&number).map(|task| task.state = JobState::Finished).is_some(),
                ),
            };
            assert_eq!(result.is_ok(), is_allowed, "seed {seed}: {result:?}");

            let (state, segment) = (rig.state(), SegmentId(segment));
            let such = |keep: &dyn Fn(&StatsTask) -> bool| ids(model.values().filter(|t| keep(t)));
            let waits = |task: &StatsTask| task.state == JobState::Init;
            let stored = state.iter().map(|task| (task.task_id.0, task.clone()));
            assert_eq!(stored.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
            assert_eq!(ids(state.by_segment(segment)), such(&|t| t.segment_id == segment));
            assert_eq!(ids(state.by_state(JobState::Init)), such(&waits));
            assert_eq!(ids(state.recyclable()), such(&|t| t.can_recycle && !waits(t)));
            assert_eq!(ids(state.by_collection(CollectionId(1))), such(&|t| t.segment_id.0 == 2));
            let sorts = such(&|t| t.segment_id == segment && t.sub_job_type == SORT && waits(t));
            assert_eq!(state.holds(segment), !sorts.is_empty());
        }
        rig = rig.reopen().await;
    }
}

async fn tasks_are_counted_by_collection_and_state(site: Site) {
    let (rig, meter) = (Rig::<StatsTaskMeta>::open(&site).await, Meter::default());
    let read = || {
        let gauges = meter.gauges(rig.meta.store());
        [(1, "Init"), (2, "Init"), (2, "Finished")].map(|(collection, state)| {
            let labels = format!("task_type=JobTypeStatsJob task_state=JobState{state}");
            gauges
                .get(&format!("milvus_datacoord_task_count collection_id={collection} {labels}"))
                .copied()
        })
    };
    rig.commit(|tx| (1..=3).try_for_each(|id| tx.add(task(id, id, SORT)))).await;
    assert_eq!(read(), [Some(1.0), Some(2.0), None]);
    rig.commit(|tx| tx.job(ID).finish(Attempt(0), ())).await;
    rig.commit(|tx| tx.remove(TaskId(2))).await;
    assert_eq!(read(), [0.0, 1.0, 1.0].map(Some));
}
