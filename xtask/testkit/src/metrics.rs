//! A metrics recorder that tests can read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use parking_lot::Mutex;
use segmeta_store::Store;

type Series<T> = Mutex<BTreeMap<String, Arc<T>>>;

/// Keeps every series under its name and labels, as in `name first=1 second=2`.
#[derive(Default)]
pub struct Meter {
    counters: Series<AtomicU64>,
    gauges: Series<AtomicU64>,
    histograms: Series<Samples>,
}

impl Meter {
    /// Runs `test`, and the tasks of the stores that it opens, on this thread, and records them.
    pub fn run(&self, test: impl Future<Output = ()>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        metrics::with_local_recorder(self, || runtime.expect("a runtime").block_on(test));
    }

    /// Has `store` report its gauges, and returns all that this meter has ever been given.
    pub fn gauges(&self, store: &Store) -> BTreeMap<String, f64> {
        metrics::with_local_recorder(self, || store.report_gauges());
        let value = |bits: &AtomicU64| f64::from_bits(bits.load(Ordering::Relaxed));
        self.gauges.lock().iter().map(|(name, bits)| (name.clone(), value(bits))).collect()
    }

    /// The value of a counter.
    pub fn counter(&self, series: &str) -> u64 {
        self.counters.lock().get(series).map_or(0, |count| count.load(Ordering::Relaxed))
    }

    /// The samples of a histogram, in the order of their arrival.
    pub fn samples(&self, series: &str) -> Vec<f64> {
        self.histograms.lock().get(series).map_or_else(Vec::new, |samples| samples.0.lock().clone())
    }
}

impl Recorder for Meter {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(register::<AtomicU64>(&self.counters, key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(register::<AtomicU64>(&self.gauges, key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(register::<Samples>(&self.histograms, key))
    }
}

fn register<T: Default>(series: &Series<T>, key: &Key) -> Arc<T> {
    let name = key.labels().fold(key.name().to_owned(), |name, label| {
        format!("{name} {}={}", label.key(), label.value())
    });
    series.lock().entry(name).or_default().clone()
}

#[derive(Default)]
struct Samples(Mutex<Vec<f64>>);

impl HistogramFn for Samples {
    fn record(&self, value: f64) {
        self.0.lock().push(value);
    }
}
