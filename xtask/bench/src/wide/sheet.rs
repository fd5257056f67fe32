//! Takes the timings, and judges how they grow.

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Serialize;

use super::place::Place;
use crate::publish::duration;

/// How many times its expected time an operation may take.
const TOLERANCE: f64 = 5.0;
/// A small store lies in the processor's cache, and in a large one each item misses it a few times.
const CACHE_MISS_NANOS: f64 = 1_000.0;
/// How often one operation may wait for a distant store, and once more for so many items.
const ROUND_TRIPS: f64 = 24.0;
const ITEMS_PER_TRIP: f64 = 64.0;

/// What an operation's job grows with.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Job {
    Constant,
    /// What it returns, is given or writes; this many of them.
    Items(usize),
    /// The stored keys.
    Store,
}

#[derive(Serialize)]
pub(crate) struct Timing {
    operation: String,
    job: Job,
    nanos: f64,
}

/// The fastest time of each operation on one store, and those that failed.
#[derive(Default)]
pub(crate) struct Sheet {
    timings: Mutex<Vec<Timing>>,
    failures: Mutex<Vec<String>>,
}

impl Sheet {
    /// Times `work`, as often as fits in a few milliseconds.
    pub(crate) fn repeat(&self, name: &str, work: &mut dyn FnMut() -> Result<Job>) {
        let (began, mut calls) = (Instant::now(), 1);
        for round in 0.. {
            let start = Instant::now();
            let job = (0..calls).try_fold(Job::Constant, |_, _| black_box(work()));
            let took = start.elapsed();
            let Some(job) = self.tolerate(name, job) else { return };
            self.record(name, job, took.as_nanos() as f64 / f64::from(calls));
            if began.elapsed() > Duration::from_millis(if round < 3 { 200 } else { 2 }) {
                return;
            }
            calls *= if took < Duration::from_micros(20) { 4 } else { 1 };
        }
    }

    /// Times one call.
    pub(crate) async fn call<T, E: Into<anyhow::Error>>(
        &self,
        name: &str,
        job: Job,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        self.counted(name, |_| job, work).await
    }

    /// Times one call whose answer tells its job.
    pub(crate) async fn counted<T, E: Into<anyhow::Error>>(
        &self,
        name: &str,
        job: impl FnOnce(&T) -> Job,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let start = Instant::now();
        let output = work.await.map_err(Into::into).with_context(|| name.to_owned())?;
        self.record(name, job(&output), start.elapsed().as_nanos() as f64);
        Ok(output)
    }

    /// Notes a failure, so that the run goes on and reports them all.
    pub(crate) fn tolerate<T>(&self, name: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failures.lock().push(format!("{name}: {error:#}"))).ok()
    }

    pub(crate) fn finish(self) -> (Vec<Timing>, Vec<String>) {
        (self.timings.into_inner(), self.failures.into_inner())
    }

    fn record(&self, name: &str, job: Job, nanos: f64) {
        let mut timings = self.timings.lock();
        match timings.iter_mut().find(|timing| timing.operation == name) {
            Some(known) if nanos < known.nanos => (known.job, known.nanos) = (job, nanos),
            Some(_) => {}
            None => timings.push(Timing { operation: name.into(), job, nanos }),
        }
    }
}

/// A timing beside that of the same operation on a smaller store.
#[derive(Serialize)]
pub(crate) struct Row {
    shape: &'static str,
    #[serde(flatten)]
    timing: Timing,
    /// The size of the job.
    size: f64,
    /// The time on a smaller store, scaled up to this job.
    expected_nanos: Option<f64>,
    pub(crate) is_flagged: bool,
}

impl Row {
    pub(crate) fn new(place: &Place, timing: Timing, earlier: &[Self]) -> Self {
        let size = match timing.job {
            Job::Constant => 1,
            Job::Items(count) => count.max(1),
            Job::Store => place.keys,
        } as f64;
        let is_base = |row: &&Self| {
            row.shape == place.shape.base() && row.timing.operation == timing.operation
        };
        let base = earlier.iter().find(is_base);
        let expected_nanos = base.map(|base| base.timing.nanos * (size / base.size).max(1.0));
        let trips = ROUND_TRIPS + size / ITEMS_PER_TRIP;
        let slack = size * CACHE_MISS_NANOS + trips * place.shape.distance.as_nanos() as f64;
        let is_flagged = expected_nanos.is_some_and(|it| timing.nanos > TOLERANCE * it + slack);
        Self { shape: place.shape.name, timing, size, expected_nanos, is_flagged }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Timing { operation, nanos, .. } = &self.timing;
        let [took, expected] = [*nanos, self.expected_nanos.unwrap_or(*nanos)].map(duration);
        write!(formatter, "{took:>8} instead of {expected:>8} for {:>8}: {operation}", self.size)
    }
}
