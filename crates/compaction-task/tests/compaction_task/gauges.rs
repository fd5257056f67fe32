//! The gauge of tasks by node, type and status.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use segmeta_model::{CompactionType, NodeId, PlanId};
use segmeta_testkit::{Site, on_each_backend};

use crate::{PLAN, Rig, task};

on_each_backend!(tasks_are_counted_by_node_type_and_status);

#[derive(Default)]
struct Readings(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Recorder for Readings {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        if key.name() != "milvus_datacoord_compaction_task_num" {
            return Gauge::noop();
        }
        let labels: Vec<_> = key.labels().map(|label| label.value()).collect();
        Gauge::from_arc(self.0.lock().unwrap().entry(labels.join(" ")).or_default().clone())
    }
}

async fn tasks_are_counted_by_node_type_and_status(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| {
        (1..=4).try_for_each(|plan| tx.add(task(plan, CompactionType::Mix, &[plan])))?;
        tx.assign(PLAN, NodeId(3))?;
        tx.fail(PlanId(2), "cancelled")
    })
    .await;

    let readings = Readings::default();
    metrics::with_local_recorder(&readings, || rig.meta.store().report_gauges());
    let series = readings.0.into_inner().unwrap().into_iter().map(|(labels, bits)| {
        format!("{labels}: {}", f64::from_bits(bits.load(Ordering::Relaxed)))
    });
    assert_eq!(
        series.collect::<Vec<_>>(),
        ["0 MixCompaction done: 1", "0 MixCompaction pending: 2", "3 MixCompaction executing: 1"]
    );
}
