//! The gauges.

use segmeta_model::BuildId;
use segmeta_testkit::{Meter, Site, on_each_backend};

use crate::{Rig, build, finish, populate};

on_each_backend!(gauges_follow_the_builds_down_to_zero);

async fn gauges_follow_the_builds_down_to_zero(site: Site) {
    let (rig, meter) = (Rig::open(&site).await, Meter::default());
    let series = [
        "stored_index_files_size db_name= collection_name= collection_id=1",
        "index_task_count collection_id=1 index_task_status=finished",
        "index_task_count collection_id=1 index_task_status=unissued",
        "task_count collection_id=1 task_type=JobTypeIndexJob task_state=JobStateInit",
    ];
    let read = || {
        let gauges = meter.gauges(rig.meta.store());
        series.map(|name| gauges[&format!("milvus_datacoord_{name}")])
    };
    rig.commit(|tx| populate(tx, 1).and(finish(tx, 1, 64))).await;
    rig.commit(|tx| (2..=3).try_for_each(|id| tx.add_build(build(id, id, 1)))).await;
    assert_eq!(read(), [64.0, 1.0, 2.0, 2.0]);
    rig.commit(|tx| (1..=3).try_for_each(|id| tx.remove_build(BuildId(id)))).await;
    assert_eq!(read(), [0.0; 4]);
}
