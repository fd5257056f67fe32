//! Each update, against store faults and repeats, and the queries that show it.

use segmeta_model::{Attempt, JobState, NodeId, SegmentId, StatsSubJob, StatsTask, TaskId, keys};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_testkit::{Site, on_each_backend};

use crate::{ID, Rig, SORT, task};

on_each_backend!(
    every_update_survives_faults_and_repeats,
    similar_ids_are_kept_apart,
    only_an_unfinished_sort_holds_its_input,
);

async fn every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.prove(|tx| tx.add(StatsTask { state: JobState::Failed, ..task(1, 5, SORT) })).await;
    let attempt = rig.prove_once(|tx| tx.job(ID).next_attempt()).await;
    rig.prove(|tx| tx.job(ID).assign(attempt, NodeId(3))).await;
    rig.prove(|tx| tx.job(ID).requeue(attempt)).await;
    let attempt = Attempt(attempt.0 + 1);
    rig.prove(|tx| tx.set_recyclable(ID)).await;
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
    assert_eq!(rig.state().current(SegmentId(5), SORT).unwrap().fail_reason, "no memory");
}

async fn similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| [1, 10, 100].into_iter().try_for_each(|id| tx.add(task(id, id, SORT)))).await;
    rig.commit(|tx| tx.remove(TaskId(10))).await;
    assert_eq!(
        rig.keys(keys::STATS_TASK).await,
        ["1", "100"].map(|id| format!("meta/datacoord-meta/stats-task/{id}"))
    );
}

async fn only_an_unfinished_sort_holds_its_input(site: Site) {
    let mut rig = Rig::open(&site).await;
    let is_held = async |rig: &Rig, segment| {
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
