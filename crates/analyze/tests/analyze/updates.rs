//! Each update, against store faults and repeats, and the queries that show it.

use segmeta_model::{AnalyzeTask, Attempt, JobState, NodeId, TaskId, keys};
use segmeta_testkit::{Site, on_each_backend};

use crate::{ID, Rig, task};

on_each_backend!(every_update_survives_faults_and_repeats, similar_ids_are_kept_apart);

async fn every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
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

async fn similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| [1, 10, 100].into_iter().try_for_each(|id| tx.add(task(id)))).await;
    rig.commit(|tx| tx.remove(TaskId(10))).await;
    assert_eq!(
        rig.keys(keys::ANALYZE_TASK).await,
        ["1", "100"].map(|id| format!("meta/datacoord-meta/analyze-task/{id}"))
    );
}
