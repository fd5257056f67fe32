//! What is refused, and changes nothing.

use segmeta_model::{AnalyzeTask, NodeId};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{ID, Rig, task};

on_each_backend!(bad_input_changes_nothing);

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::open(&site).await;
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
