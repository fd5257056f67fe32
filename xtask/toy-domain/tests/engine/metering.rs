//! Gauges and counters.

use segmeta_kv::Fault;
use segmeta_testkit::{Meter, Site, assert_fails};

use crate::support::*;

#[test]
fn a_series_that_goes_is_zeroed() {
    let meter = Meter::default();
    meter.run(async {
        let (store, _) = open(&Site::memory()).await;
        mark(&store, [1, 2]).await.unwrap();
        assert_eq!(meter.gauges(&store)["toy_labels text=marked"], 2.0);
        store.commit(|tx| set(tx, &label(1, "a")).and(set(tx, &label(2, "a")))).await.unwrap();
        let gauges = meter.gauges(&store);
        assert_eq!((gauges["toy_labels text=marked"], gauges["toy_labels text=a"]), (0.0, 2.0));
    });
}

#[test]
fn commits_are_counted_by_outcome() {
    let meter = Meter::default();
    meter.run(async {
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
    let count = |outcome| meter.counter(&format!("segmeta_commits_total outcome={outcome}"));
    assert_eq!(["stored", "failed", "unknown"].map(count), [2, 2, 1]);
    assert_eq!(meter.counter("segmeta_journalled_commits_total"), 1);
}
