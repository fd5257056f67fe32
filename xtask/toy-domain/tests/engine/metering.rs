//! Gauges and counters.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;
use segmeta_kv::Fault;
use segmeta_testkit::{Site, assert_fails};

use crate::support::*;

/// Each series under its name and label values, joined by spaces.
#[derive(Default)]
struct Meter(Mutex<HashMap<String, Arc<AtomicU64>>>);

impl Meter {
    fn series(&self, key: &Key) -> Arc<AtomicU64> {
        let name =
            key.labels().fold(key.name().to_owned(), |name, label| name + " " + label.value());
        self.0.lock().entry(name).or_default().clone()
    }

    fn counter(&self, name: &str) -> u64 {
        self.0.lock()[name].load(Ordering::Relaxed)
    }

    fn gauge(&self, name: &str) -> f64 {
        f64::from_bits(self.counter(name))
    }
}

impl Recorder for Meter {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

/// Runs `test`, and the store's tasks, on this thread with `meter` installed.
fn metered(meter: &Meter, test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    metrics::with_local_recorder(meter, || runtime.block_on(test));
}

#[test]
fn a_series_that_goes_is_zeroed() {
    let meter = Meter::default();
    metered(&meter, async {
        let (store, _) = open(&Site::memory()).await;
        mark(&store, [1, 2]).await.unwrap();
        store.report_gauges();
        assert_eq!(meter.gauge("toy_labels marked"), 2.0);
        store.commit(|tx| set(tx, &label(1, "a")).and(set(tx, &label(2, "a")))).await.unwrap();
        store.report_gauges();
        assert_eq!((meter.gauge("toy_labels marked"), meter.gauge("toy_labels a")), (0.0, 2.0));
    });
}

#[test]
fn commits_are_counted_by_outcome() {
    let meter = Meter::default();
    metered(&meter, async {
        let (store, kv) = open(&Site::memory()).await;
        for last in [1, 1, 20] {
            mark(&store, 1..=last).await.unwrap();
        }
        kv.faults.inject(Fault::Refuse);
        for commit in [30..37, 40..41].map(|ids| begin(mark(&store, ids))) {
            assert_fails!(commit.await, Backend);
        }
        kv.faults.inject(Fault::LoseReply);
        kv.faults.go_down_after(1);
        assert_fails!(mark(&store, [50]).await, OutcomeUnknown);
    });
    let count = |outcome| meter.counter(&format!("segmeta_commits_total {outcome}"));
    assert_eq!(["stored", "failed", "unknown"].map(count), [2, 2, 1]);
    assert_eq!(meter.counter("segmeta_journalled_commits_total"), 1);
}
