//! A child process: it follows, becomes the owner when it can, and writes until it is fenced.

use std::io::Write;
use std::process::exit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use segmeta_kv_etcd::{EtcdConfig, EtcdKv};
use segmeta_store::{Error, FeedError, Role, Store};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::report::{Order, Outcome, Publication, Report};
use crate::workload::{self, CommitId, Contents, REQUEST_BYTES, WRITERS};

/// The first argument of a child.
pub(crate) const ROLE: &str = "--node";
const LARGE_ONE_IN: u32 = 80;

struct Node {
    incarnation: u32,
    store: Store,
    next_serial: AtomicU32,
    is_writing: AtomicBool,
}

/// Succeeds once the node has been fenced. Any other end is a failure.
pub(crate) fn run(incarnation: u32, seed: u64, endpoints: &[String]) -> Result<()> {
    let config = EtcdConfig::new(endpoints)
        .lease_ttl(Duration::from_secs(2))
        .connect_timeout(Duration::from_millis(500))
        .request_timeout(Duration::from_secs(1))
        .retry_for(Duration::from_millis(100))
        .server_limits(128, REQUEST_BYTES);
    let (sender, orders) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        lines.flat_map(|line| serde_json::from_str(&line)).for_each(|it| _ = sender.send(it));
        // The parent has gone.
        exit(1);
    });
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(async {
        let follow = async || {
            let kv = EtcdKv::connect(config.clone()).await?;
            workload::builder().follow(kv).await
        };
        let store = outlasting_outages(follow).await?;
        let node =
            Arc::new(Node { incarnation, store, next_serial: 0.into(), is_writing: true.into() });
        let obeying = node.clone();
        std::thread::spawn(move || orders.into_iter().try_for_each(|order| obeying.obey(order)));
        tokio::try_join!(node.report_snapshots(), node.clone().own(Rng::with_seed(seed))).map(drop)
    })
}

impl Node {
    fn obey(&self, order: Order) -> Result<()> {
        match order {
            Order::StopWriting => self.is_writing.store(false, Ordering::Relaxed),
            Order::SendFingerprint => {
                send(&Report::Fingerprint(workload::fingerprint(&self.store.snapshot())?))?;
            }
        }
        Ok(())
    }

    async fn report_snapshots(&self) -> Result<()> {
        let (mut snapshot, mut feed) = self.store.subscribe(1 << 16);
        loop {
            let contents = Contents::of(&snapshot)?;
            send(&Report::Published(Publication {
                incarnation: self.incarnation,
                by_follower: self.store.role() == Role::Follower,
                commit: snapshot.commit_number(),
                digest: contents.digest(),
                is_whole: contents.is_whole(),
            }))?;
            snapshot = match feed.next().await {
                Ok(commit) => commit.after,
                Err(FeedError::Closed) => return Ok(()),
                Err(error) => bail!("snapshots went unchecked: {error}"),
            };
        }
    }

    async fn own(self: Arc<Self>, mut random: Rng) -> Result<()> {
        send(&Report::Following)?;
        outlasting_outages(async || self.store.promote().await).await?;
        send(&Report::Promoted)?;
        let mut writers: JoinSet<_> =
            (0..WRITERS).map(|writer| self.clone().write(writer, random.fork())).collect();
        while let Some(ended) = writers.join_next().await {
            ended??;
        }
        match self.store.stopped().await {
            Error::Fenced => Ok(()),
            reason => Err(reason.into()),
        }
    }

    async fn write(self: Arc<Self>, writer: u32, mut random: Rng) -> Result<()> {
        loop {
            // Flat out, the writers would starve etcd and the checks on a small machine.
            sleep(Duration::from_millis(random.u64(..400))).await;
            if !self.is_writing.load(Ordering::Relaxed) {
                return Ok(());
            }
            let serial = self.next_serial.fetch_add(1, Ordering::Relaxed);
            let id = CommitId { incarnation: self.incarnation, serial };
            let large = random.u32(..LARGE_ONE_IN) == 0;
            let result = self.store.commit(|tx| workload::edit(tx, writer, id, large)).await;
            let outcome = match &result {
                Ok(()) => Outcome::Acknowledged,
                Err(Error::OutcomeUnknown(_)) => Outcome::Unknown,
                Err(Error::Backend(_) | Error::Fenced) => Outcome::NotApplied,
                Err(error) => bail!("{id} failed: {error}"),
            };
            send(&Report::Answered(id, outcome))?;
            if matches!(result, Err(Error::Fenced)) {
                return Ok(());
            }
        }
    }
}

/// Tries for as long as it takes. The parent gives up on a node that gets nowhere.
async fn outlasting_outages<T>(attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match attempt().await {
            Err(Error::Backend(_) | Error::Fenced) => sleep(Duration::from_millis(50)).await,
            result => return result,
        }
    }
}

/// In one write, so that a kill cannot tear the line.
fn send(report: &Report) -> Result<()> {
    let line = serde_json::to_string(report)? + "\n";
    Ok(std::io::stdout().write_all(line.as_bytes())?)
}
