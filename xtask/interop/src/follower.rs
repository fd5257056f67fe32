//! A follower under observation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use segmeta_coordinator::{Config, Meta, MetaSnapshot, Severity};
use segmeta_store::{Feed, MetaStore, Role};
use segmeta_testkit::Etcd;

use crate::eventually;
use crate::tally::{Tally, TallyKv};

const FEED_CAPACITY: usize = 1 << 16;
/// How long a follower may take to catch up.
pub(crate) const LAG: Duration = Duration::from_secs(10);

pub(crate) struct Follower {
    pub(crate) meta: Meta,
    tally: Arc<Mutex<Tally>>,
    seen: Arc<Mutex<Seen>>,
}

/// What the feed has delivered since the last audit.
#[derive(Default)]
struct Seen {
    commits: usize,
    changes: BTreeMap<&'static str, usize>,
    /// For each kind of finding, how many there were over all snapshots, and the first.
    findings: BTreeMap<String, (usize, String)>,
    errors: usize,
    failure: Option<anyhow::Error>,
}

impl Follower {
    pub(crate) async fn start(etcd: &Etcd) -> Result<Self> {
        let tally = Arc::<Mutex<Tally>>::default();
        let kv = TallyKv { inner: etcd.kv().await, tally: tally.clone() };
        let meta = Meta::new(Meta::builder().follow(kv).await?, Config::default())?;
        let seen = Arc::<Mutex<Seen>>::default();
        let (_, feed) = meta.store().subscribe(FEED_CAPACITY);
        let (observed, notes) = (meta.clone(), seen.clone());
        tokio::spawn(async move {
            let failure = observe(&observed, feed, &notes).await.err();
            notes.lock().failure = failure;
        });
        Ok(Self { meta, tally, seen })
    }

    /// Fails unless it has kept up by its first watch alone and written nothing, its feed has
    /// shown changes and no error, and it equals a fresh load.
    pub(crate) async fn audit(&self, etcd: &Etcd) -> Result<()> {
        let role = self.meta.store().role();
        if role == Role::Stopped {
            bail!("the follower stopped: {}", self.meta.store().stopped().await);
        }
        ensure!(role == Role::Follower, "the follower's role is {role:?}");
        let tally = *self.tally.lock();
        ensure!(tally.commits == 0, "the follower wrote: {tally:?}");
        // Every reload is followed by a new watch.
        ensure!(tally.watches == 1, "the follower lost its watch, or reloaded: {tally:?}");
        println!("the follower loaded once, kept one watch and sent no write");

        std::mem::take(&mut *self.seen.lock()).judge()?;
        // Milvus moves its checkpoints and marks all the time, so one try may fall between two.
        eventually(LAG, async || self.require_equal_to_load(etcd).await).await?;
        println!("the follower equals a fresh load");

        let report = self.meta.snapshot().check();
        println!("the final check has {} findings", report.findings.len());
        report.findings.iter().for_each(|finding| println!("  {finding}"));
        ensure!(report.errors().count() == 0, "the final check shows errors");
        Ok(())
    }

    async fn require_equal_to_load(&self, etcd: &Etcd) -> Result<()> {
        let fresh = Meta::builder().open_read_only(etcd.kv().await).await?;
        let fresh = MetaSnapshot::of(&fresh.snapshot(), fresh.now())?;
        let differences = changes(&fresh, &self.meta.snapshot());
        ensure!(differences.is_empty(), "the follower differs from a fresh load: {differences:?}");
        Ok(())
    }
}

impl Seen {
    fn judge(self) -> Result<()> {
        if let Some(failure) = self.failure {
            return Err(failure.context("the feed failed"));
        }
        println!("the feed delivered {} commits, changing {:?}", self.commits, self.changes);
        println!("checking after each of them found {} errors", self.errors);
        for (count, first) in self.findings.values() {
            println!("  {count} times, first {first}");
        }
        ensure!(!self.changes.is_empty(), "the feed delivered no change");
        ensure!(self.errors == 0, "a check showed an error on a healthy Milvus");
        Ok(())
    }
}

async fn observe(meta: &Meta, mut feed: Feed, seen: &Mutex<Seen>) -> Result<()> {
    loop {
        let (commit, now) = (feed.next().await?, meta.store().now());
        let (before, after) =
            (MetaSnapshot::of(&commit.before, now)?, MetaSnapshot::of(&commit.after, now)?);
        let mut seen = seen.lock();
        seen.commits += 1;
        for (domain, count) in changes(&before, &after) {
            *seen.changes.entry(domain).or_default() += count;
        }
        for finding in after.check().findings {
            seen.errors += usize::from(finding.severity == Severity::Error);
            let tally = seen.findings.entry(finding.kind.to_string());
            tally.or_insert_with(|| (0, finding.to_string())).0 += 1;
        }
    }
}

/// How many records differ, for each domain in which some do.
fn changes(before: &MetaSnapshot, after: &MetaSnapshot) -> Vec<(&'static str, usize)> {
    fn count<D: MetaStore>(before: &D, after: &D) -> (&'static str, usize) {
        (D::NAME, after.changes_since(before).len())
    }
    let counts = [
        count(&before.segments, &after.segments),
        count(&before.indexes, &after.indexes),
        count(&before.analyze_tasks, &after.analyze_tasks),
        count(&before.partition_stats, &after.partition_stats),
        count(&before.compactions, &after.compactions),
        count(&before.stats_tasks, &after.stats_tasks),
        count(&before.channels, &after.channels),
        count(&before.collections, &after.collections),
        count(&before.garbage, &after.garbage),
    ];
    counts.into_iter().filter(|(_, count)| *count > 0).collect()
}
