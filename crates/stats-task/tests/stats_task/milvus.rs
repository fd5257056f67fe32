//! What Milvus wrote, or can leave behind.

use segmeta_model::{CollectionId, JobState, SegmentId, StatsTask, TaskId};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{MetaStore, Store};
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{Rig, ids};

on_each_backend!(milvus_2_3_has_no_tasks, milvus_records_load_and_keep_unknown_fields);

async fn milvus_2_3_has_no_tasks(site: Site) {
    // Its `statslog` keys begin like those of stats tasks.
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    assert_eq!(Rig::open(&site).await.state().iter().count(), 0);
}

async fn milvus_records_load_and_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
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
