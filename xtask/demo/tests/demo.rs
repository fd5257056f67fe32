//! A small run of the demo, which verifies its own store.

use segmeta_demo::Workload;

#[tokio::test(flavor = "multi_thread")]
async fn a_small_run_does_every_step_and_verifies() {
    let mut out = Vec::new();
    segmeta_demo::run(Workload { writers: 4, rounds: 2 }, &mut out).await.unwrap();
    let out = String::from_utf8(out).unwrap();
    for expected in [
        "Flushed",
        "32000 new rows are each served once",
        "40 segments, 40 index builds, 8 analyze tasks, 16 compactions",
        "Sorted 12 segments",
        "load keys",
    ] {
        assert!(out.contains(expected), "{expected:?} is missing from:\n{out}");
    }
}
