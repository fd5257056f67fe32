//! A writer on RocksDB that is killed at random moments.

use std::assert_matches;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use segmeta_kv::{KvError, Limits};
use segmeta_kv_rocksdb::RocksKv;

use crate::support::*;

const TEST: &str = "crash::a_killed_writer_loses_no_acknowledged_commit_and_leaves_no_partial_one";
/// If set, the test is the writer, in this directory.
const DIRECTORY: &str = "SEGMETA_WRITER_DIRECTORY";
const MAX_WRITES: &str = "SEGMETA_WRITER_MAX_WRITES";
const WRITERS: usize = 4;
/// How many of its latest segments each writer keeps.
const KEPT: i64 = 3;

/// Ends the child even if an assertion fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[tokio::test]
async fn a_killed_writer_loses_no_acknowledged_commit_and_leaves_no_partial_one() {
    if let Some(directory) = std::env::var_os(DIRECTORY) {
        return write_until_killed(directory.as_ref()).await;
    }
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let mut acknowledged = [0; WRITERS];
    for round in 0..12 {
        let child = Command::new(std::env::current_exe().unwrap())
            .args([TEST, "--exact", "--nocapture"])
            .env(DIRECTORY, directory.path())
            // With four, every commit goes through the journal.
            .env(MAX_WRITES, ["1000", "4"][round % 2])
            .stdout(Stdio::piped())
            .spawn();
        let mut child = Running(child.unwrap());
        let mut acknowledgements =
            BufReader::new(child.0.stdout.take().unwrap()).lines().filter_map(|line| {
                let line = line.unwrap();
                let (writer, step) = line.split_once("stored ")?.1.split_once(' ')?;
                Some((writer.parse::<usize>().unwrap(), step.parse().unwrap()))
            });
        for _ in 0..rng.usize(1..20) {
            let (writer, step) = acknowledgements.next().expect("the writer ended early");
            acknowledged[writer] = step;
        }

        assert_matches!(RocksKv::open(&directory), Err(KvError::Locked { .. }));
        check(&read_only(directory.path()).await, acknowledged);
        std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        assert_eq!(child.0.try_wait().unwrap(), None, "the writer ended early");
        drop(child);
        acknowledgements.for_each(|(writer, step)| acknowledged[writer] = step);

        let left = read_only(directory.path()).await;
        check(&left, acknowledged);
        let recovered = SegmentMeta::open(RocksKv::open(&directory).unwrap()).await.unwrap();
        assert_eq!(*recovered.snapshot(), left, "round {round}");
        recovered.store().clone().close().await;
    }
}

async fn read_only(directory: &Path) -> SegmentMeta {
    let kv = RocksKv::open_read_only(directory).unwrap();
    let store = Store::builder().with::<SegmentMeta>().open_read_only(kv).await.unwrap();
    store.snapshot().get::<SegmentMeta>().unwrap().clone()
}

fn id(writer: usize, step: i64) -> SegmentId {
    SegmentId(((writer as i64 + 1) << 32) + step)
}

fn latest_step(state: &SegmentMeta, writer: usize) -> i64 {
    let steps = state.iter().map(|segment| segment.id().0 - id(writer, 0).0);
    steps.filter(|step| (0..1 << 32).contains(step)).max().unwrap_or(0)
}

/// Each commit adds a segment with its logs, retires the one before and removes an older one.
async fn write_until_killed(directory: &Path) {
    let mut kv = Gated::new(RocksKv::open(directory).unwrap());
    kv.limits =
        Limits { max_writes: std::env::var(MAX_WRITES).unwrap().parse().unwrap(), ..kv.limits };
    let meta = &SegmentMeta::open(kv).await.unwrap();
    let writers = (0..WRITERS).map(|writer| async move {
        let first = latest_step(&meta.snapshot(), writer) + 1;
        for step in first..i64::MAX {
            let commit = meta.commit(|tx| {
                tx.add(with_logs(info(id(writer, step), FLUSHED), inserts(step, 10)))?;
                if step > 1 {
                    tx.retire(&[id(writer, step - 1)])?;
                }
                tx.remove(id(writer, step - KEPT))
            });
            commit.await.unwrap();
            println!("stored {writer} {step}");
        }
    });
    futures::future::join_all(writers).await;
}

fn check(state: &SegmentMeta, acknowledged: [i64; WRITERS]) {
    let mut expected = 0;
    for (writer, acknowledged) in acknowledged.into_iter().enumerate() {
        let latest = latest_step(state, writer);
        assert!(latest >= acknowledged, "writer {writer} lost step {acknowledged}");
        for step in (latest - KEPT + 1).max(1)..=latest {
            let segment = state.require(id(writer, step)).unwrap();
            assert_eq!(
                (segment.logs(), segment.is_compacted()),
                (inserts(step, 10), step < latest)
            );
            expected += 1;
        }
    }
    assert_eq!((state.len(), state.orphan_logs().count()), (expected, 0));
}
