//! The gauges.

use segmeta_model::{Attempt, TaskId};
use segmeta_testkit::{Meter, Site, on_each_backend};

use crate::{ID, Rig, task};

on_each_backend!(tasks_are_counted_by_collection_and_state);

async fn tasks_are_counted_by_collection_and_state(site: Site) {
    let (rig, meter) = (Rig::open(&site).await, Meter::default());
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
