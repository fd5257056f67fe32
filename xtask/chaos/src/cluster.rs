//! The etcd cluster, reached directly and not through the proxies.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::Client;
use nix::sys::signal::Signal;
use segmeta_store::Snapshot;
use segmeta_testkit::Etcd;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::fleet::signal_child;
use crate::{wait, workload};

const MEMBERS: usize = 3;
const ANSWER_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    pub(crate) runtime: Runtime,
    pub(crate) etcd: Etcd,
    folder: TempDir,
}

impl Cluster {
    pub(crate) fn start() -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let folder = TempDir::with_prefix("chaos-")?;
        Ok(Self { runtime, etcd: Etcd::start_in(folder.path(), MEMBERS, &[]), folder })
    }

    /// Shows how each member's log ends, since the files go with the cluster.
    pub(crate) fn print_logs(&self) -> Result<()> {
        const LINES: usize = 25;
        for cluster in self.folder.path().read_dir()? {
            let cluster = cluster?.path();
            for member in 0..MEMBERS {
                let log = std::fs::read_to_string(cluster.join(format!("m{member}.log")))?;
                let lines: Vec<&str> = log.lines().collect();
                let tail = &lines[lines.len().saturating_sub(LINES)..];
                eprintln!("the log of member {member} ends:\n{}", tail.join("\n"));
            }
        }
        Ok(())
    }

    pub(crate) fn addresses(&self) -> Result<Vec<SocketAddr>> {
        self.etcd.endpoints().iter().map(|endpoint| Ok(endpoint.parse()?)).collect()
    }

    pub(crate) fn restart(&mut self, member: usize) {
        self.etcd.restart(member);
        self.etcd.wait_for(member);
    }

    /// Restarts any member that has died by itself, or the next fault could take the quorum.
    pub(crate) fn revive(&mut self) -> Result<()> {
        for (member, address) in self.addresses()?.into_iter().enumerate() {
            if TcpStream::connect(address).is_err() {
                eprintln!("member {member} has died by itself, and is restarted");
                self.print_logs()?;
                self.restart(member);
            }
        }
        Ok(())
    }

    /// Waits until a member other than `absent` says that it leads.
    pub(crate) fn leader(&self, absent: Option<usize>) -> Result<usize> {
        let leads = |&member: &usize| {
            self.ask(member, async |mut client| client.status().await).is_some_and(|status| {
                status.header().is_some_and(|header| header.member_id() == status.leader())
            })
        };
        let present = (0..MEMBERS).filter(|member| Some(*member) != absent);
        wait::for_some("a leader", || Ok(present.clone().find(leads)))
    }

    pub(crate) fn signal(&self, member: usize, signal: Signal) -> Result<()> {
        signal_child(self.etcd.pid(member).context("the member is down")?, signal)
    }

    /// Compacts to a revision that is asked for anew at each attempt, as etcd refuses a repeat.
    pub(crate) fn compact(&self, revision: impl Fn() -> i64) -> Result<()> {
        wait::until("a compaction", || {
            let compact = async |mut client: Client| client.compact(revision(), None).await;
            Ok(self.ask(self.leader(None)?, compact).is_some())
        })
    }

    pub(crate) fn load(&self) -> Result<Snapshot> {
        self.runtime.block_on(async {
            Ok(workload::builder().open_read_only(self.etcd.kv().await).await?.snapshot())
        })
    }

    fn ask<T>(
        &self,
        member: usize,
        request: impl AsyncFnOnce(Client) -> Result<T, etcd_client::Error>,
    ) -> Option<T> {
        let endpoint = &self.etcd.endpoints()[member];
        let asking = async { request(Client::connect([endpoint], None).await?).await };
        self.runtime.block_on(async { timeout(ANSWER_TIME, asking).await.ok()?.ok() })
    }
}
