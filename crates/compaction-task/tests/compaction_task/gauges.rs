//! The gauges.

use segmeta_model::{CompactionType, NodeId, PlanId};
use segmeta_testkit::{Meter, Site, on_each_backend};

use crate::{PLAN, Rig, task};

on_each_backend!(tasks_are_counted_by_node_type_and_status);

async fn tasks_are_counted_by_node_type_and_status(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| {
        (1..=4).try_for_each(|plan| tx.add(task(plan, CompactionType::Mix, &[plan])))?;
        tx.assign(PLAN, NodeId(3))?;
        tx.fail(PlanId(2), "cancelled")
    })
    .await;

    let expected = [(0, "done", 1.0), (0, "pending", 2.0), (3, "executing", 1.0)].map(
        |(node, status, count)| {
            let labels = format!("node_id={node} compaction_type=MixCompaction status={status}");
            (format!("milvus_datacoord_compaction_task_num {labels}"), count)
        },
    );
    assert_eq!(Meter::default().gauges(rig.meta.store()), expected.into());
}
