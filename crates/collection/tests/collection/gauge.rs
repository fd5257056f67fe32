//! The gauge of collections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use segmeta_collection::CollectionMeta;
use segmeta_store::Store;
use segmeta_testkit::{Rig, Site, on_each_backend};

use crate::{ID, new};

on_each_backend!(live_collections_are_counted);

async fn live_collections_are_counted(site: Site) {
    let rig = Rig::<CollectionMeta>::open(&site).await;
    let series = Series(&["milvus_datacoord_collection_num"], Arc::default());
    rig.commit(|tx| tx.create_collection(new(1, "books"))).await;
    rig.commit(|tx| tx.create_collection(new(2, "films"))).await;
    assert_eq!(series.read(rig.meta.store()), 2.0);
    rig.commit(|tx| tx.drop_collection(ID)).await;
    assert_eq!(series.read(rig.meta.store()), 1.0);
}

/// Keeps the value of one series, given as its name and label values.
struct Series(&'static [&'static str], Arc<AtomicU64>);

impl Series {
    fn read(&self, store: &Store) -> f64 {
        metrics::with_local_recorder(self, || store.report_gauges());
        f64::from_bits(self.1.load(Ordering::Relaxed))
    }
}

impl Recorder for Series {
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
        let series = [key.name()].into_iter().chain(key.labels().map(|label| label.value()));
        if series.eq(self.0.iter().copied()) {
            Gauge::from_arc(self.1.clone())
        } else {
            Gauge::noop()
        }
    }
}
