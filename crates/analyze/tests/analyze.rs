//! Analyze tasks, and through them the life cycle that all jobs share.

use std::collections::BTreeMap;

use segmeta_analyze::AnalyzeMeta;
use segmeta_model::{AnalyzeTask, Attempt, CollectionId, JobState, NodeId, TaskId, keys};
use segmeta_store::Store;
use segmeta_testkit::{Fixture, Meter, Rig, Site, assert_fails, on_each_backend};

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    bad_input_changes_nothing,
    b5_similar_ids_are_kept_apart,
    milvus_records_load_and_keep_unknown_fields,
    random_histories_match_a_model,
    tasks_are_counted_by_collection_and_state,
);

const ID: TaskId = TaskId(1);

fn task(id: i64) -> AnalyzeTask {
    AnalyzeTask {
        task_id: TaskId(id),
        collection_id: CollectionId(1 + id % 2),
        ..Default::default()
    }
}

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::<AnalyzeMeta>::open(&site).await;
    rig.prove(|tx| tx.add(task(1))).await;
    let attempt = rig.prove_once(|tx| tx.job(ID).next_attempt()).await;
    rig.prove(|tx| tx.job(ID).assign(attempt, NodeId(3))).await;
    rig.prove(|tx| tx.job(ID).requeue(attempt)).await;
    let attempt = Attempt(attempt.0 + 1);
    assert!(!rig.state().files_are_settled(ID));
    rig.prove(|tx| tx.job(ID).finish(attempt, "centroids".into())).await;
    rig.commit_nothing(|tx| tx.add(task(1))).await.unwrap();

    let finished = AnalyzeTask {
        state: JobState::Finished,
        version: Attempt(2),
        node_id: NodeId(3),
        centroids_file: "centroids".into(),
        ..task(1)
    };
    assert_eq!(rig.state().get(ID), Some(&finished));
    assert!(rig.state().files_are_settled(ID));
    rig.prove(|tx| tx.remove(ID)).await;
    rig.prove(|tx| tx.add(task(1))).await;
    rig.prove(|tx| tx.job(ID).fail(Attempt(0), "no memory")).await;
    assert_eq!(rig.state().require(ID).unwrap().fail_reason, "no memory");
}

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::<AnalyzeMeta>::open(&site).await;
    assert_fails!(rig.commit_nothing(|tx| tx.add(task(0))).await, Invalid);
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).next_attempt()).await, NotFound);

    rig.commit(|tx| tx.add(task(1))).await;
    assert_fails!(
        rig.commit_nothing(|tx| tx.add(AnalyzeTask { task_id: ID, ..task(2) })).await,
        Conflict
    );
    let replaced = rig.commit(|tx| tx.job(ID).next_attempt()).await;
    let attempt = rig.commit(|tx| tx.job(ID).next_attempt()).await;
    rig.commit(|tx| tx.job(ID).assign(attempt, NodeId(3))).await;
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).assign(attempt, NodeId(4))).await, Conflict);
    assert_fails!(
        rig.commit_nothing(|tx| tx.job(ID).finish(replaced, String::new())).await,
        StaleAttempt
    );

    rig.commit(|tx| tx.job(ID).fail(attempt, "lost")).await;
    assert_fails!(
        rig.commit_nothing(|tx| tx.job(ID).finish(attempt, String::new())).await,
        IllegalTransition
    );
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).next_attempt()).await, IllegalTransition);
}

async fn b5_similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::<AnalyzeMeta>::open(&site).await;
    rig.commit(|tx| [1, 10, 100].into_iter().try_for_each(|id| tx.add(task(id)))).await;
    rig.commit(|tx| tx.remove(TaskId(10))).await;
    assert_eq!(
        rig.keys(keys::ANALYZE_TASK).await,
        ["1", "100"].map(|id| format!("meta/datacoord-meta/analyze-task/{id}"))
    );
}

async fn milvus_records_load_and_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::<AnalyzeMeta>::open(&site).await;
    let state = rig.state();
    assert_eq!(state.iter().count(), 2);
    let marked = state.iter().find(|task| !task.unknown.as_bytes().is_empty()).unwrap();

    // That task has ended, so only a copy of it can be updated.
    rig.commit(|tx| tx.add(AnalyzeTask { task_id: ID, ..marked.clone() })).await;
    rig.commit(|tx| tx.job(ID).next_attempt()).await;
    let rig = rig.reopen().await;
    assert_eq!(rig.state().require(ID).unwrap().unknown, marked.unknown);

    let other = Store::builder()
        .with::<AnalyzeMeta>()
        .open_collection(rig.kv.clone(), CollectionId(1))
        .await;
    assert_eq!(other.unwrap().snapshot().get::<AnalyzeMeta>().unwrap().iter().count(), 0);
}

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::<AnalyzeMeta>::open(&site).await;
    let mut model: BTreeMap<i64, (JobState, i64)> = BTreeMap::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..60 {
            let (number, given) = (rng.i64(1..6), rng.i64(0..2));
            let (id, old) = (TaskId(number), model.get(&number).copied());
            let running = old.filter(|(state, _)| !state.has_ended());
            let (result, new) = match rng.u8(..4) {
                0 => (
                    rig.commit_through_faults(|tx| tx.add(task(number))).await,
                    Some(old.or(Some((JobState::Init, 0)))),
                ),
                1 => (rig.commit_through_faults(|tx| tx.remove(id)).await, Some(None)),
                2 => (
                    rig.commit_through_faults(|tx| tx.job(id).next_attempt().map(drop)).await,
                    running.map(|(_, attempt)| Some((JobState::Init, attempt + 1))),
                ),
                _ => (
                    rig.commit_through_faults(|tx| {
                        tx.job(id).finish(Attempt(given), String::new())
                    })
                    .await,
                    old.filter(|(_, attempt)| *attempt == given)
                        .map(|_| Some((JobState::Finished, given))),
                ),
            };
            assert_eq!(result.is_ok(), new.is_some(), "seed {seed}: {result:?}");
            match new {
                Some(Some(job)) => drop(model.insert(number, job)),
                Some(None) => drop(model.remove(&number)),
                None => {}
            }
            let state = rig.state();
            let by_state = JobState::ALL.iter().flat_map(|&wanted| {
                state.by_state(wanted).map(move |task| (task.task_id.0, (wanted, task.version.0)))
            });
            assert_eq!(by_state.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
            assert_eq!(
                state.by_collection(CollectionId(2)).count(),
                model.keys().filter(|id| *id % 2 == 1).count()
            );
        }
        rig = rig.reopen().await;
    }
}

async fn tasks_are_counted_by_collection_and_state(site: Site) {
    let (rig, meter) = (Rig::<AnalyzeMeta>::open(&site).await, Meter::default());
    let read = || {
        let gauges = meter.gauges(rig.meta.store());
        [(1, "Init"), (2, "Init"), (2, "Finished")].map(|(collection, state)| {
            let labels = format!("task_type=JobTypeAnalyzeJob task_state=JobState{state}");
            gauges
                .get(&format!("milvus_datacoord_task_count collection_id={collection} {labels}"))
                .copied()
        })
    };
    rig.commit(|tx| (1..=3).try_for_each(|id| tx.add(task(id)))).await;
    assert_eq!(read(), [Some(1.0), Some(2.0), None]);
    rig.commit(|tx| tx.job(ID).finish(Attempt(0), "centroids".into())).await;
    rig.commit(|tx| tx.remove(TaskId(2))).await;
    assert_eq!(read(), [0.0, 1.0, 1.0].map(Some));
}
