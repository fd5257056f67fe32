//! Gauges, computed from a snapshot when they are asked for.

use foldhash::HashMap;
use segmeta_model::{CollectionId, JobState};

use crate::snapshot::State;

type Series = (&'static str, Vec<(&'static str, String)>);

/// The value of every series in one report.
pub(crate) type Readings = HashMap<Series, f64>;

/// Collects the domains' gauges for [`Store::report_gauges`](crate::Store::report_gauges).
pub struct Gauges<'a> {
    state: &'a State,
    readings: Readings,
}

impl<'a> Gauges<'a> {
    /// Adds `value` to the series of gauge `name` that has these labels.
    pub fn add(
        &mut self,
        name: &'static str,
        labels: &[(&'static str, &dyn ToString)],
        value: f64,
    ) {
        let labels = labels.iter().map(|(label, text)| (*label, text.to_string())).collect();
        *self.readings.entry((name, labels)).or_default() += value;
    }

    /// Counts `count` jobs in Milvus's `task_count`.
    pub fn add_jobs(
        &mut self,
        collection: CollectionId,
        task_type: &str,
        state: JobState,
        count: usize,
    ) {
        let labels: [(_, &dyn ToString); _] =
            [("collection_id", &collection), ("task_type", &task_type), ("task_state", &state)];
        self.add("milvus_datacoord_task_count", &labels, count as f64);
    }

    /// The names of a collection's database and of the collection; empty if no domain knows them.
    pub fn collection_names(&self, collection: CollectionId) -> (&'a str, &'a str) {
        self.state
            .domains
            .iter()
            .find_map(|domain| domain.collection_names_any(collection))
            .unwrap_or_default()
    }
}

/// Sets every gauge of `state`, and zeroes the series of the `previous` report that are gone.
pub(crate) fn report(state: &State, previous: &mut Readings) {
    let mut gauges = Gauges { state, readings: Readings::default() };
    state.domains.iter().for_each(|domain| domain.report_any(&mut gauges));
    let gone = previous.keys().filter(|series| !gauges.readings.contains_key(*series));
    for ((name, labels), value) in gone.map(|series| (series, &0.0)).chain(&gauges.readings) {
        metrics::gauge!(*name, labels).set(*value);
    }
    *previous = gauges.readings;
}
