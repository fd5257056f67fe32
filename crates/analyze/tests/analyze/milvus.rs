//! What Milvus wrote, or can leave behind.

use segmeta_analyze::AnalyzeMeta;
use segmeta_model::{AnalyzeTask, CollectionId};
use segmeta_store::Store;
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{ID, Rig};

on_each_backend!(milvus_records_load_and_keep_unknown_fields);

async fn milvus_records_load_and_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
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
