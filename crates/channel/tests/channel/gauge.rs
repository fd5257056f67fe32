//! The gauge of checkpoint times.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use segmeta_channel::ChannelMeta;
use segmeta_store::Store;
use segmeta_testkit::{Rig, Site, on_each_backend};

use crate::{at, shard};

on_each_backend!(a_checkpoint_is_reported_until_its_channel_is_dropped);

async fn a_checkpoint_is_reported_until_its_channel_is_dropped(site: Site) {
    let rig = Rig::<ChannelMeta>::open(&site).await;
    let name = &["milvus_datacoord_channel_checkpoint_unix_seconds", "0", "dml_0_1v0"];
    let series = Series(name, Arc::default());
    rig.commit(|tx| tx.update_checkpoint(at(1, 7000 << 18))).await;
    assert_eq!(series.read(rig.meta.store()), 7.0);
    rig.commit(|tx| tx.drop_channel(&shard(1))).await;
    assert_eq!(series.read(rig.meta.store()), 0.0);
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
