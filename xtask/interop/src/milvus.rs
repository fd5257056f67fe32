//! Milvus and its clients, through the Python program in `milvus/`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use segmeta_testkit::{Etcd, free_address};
use serde_json::Value;

use crate::eventually;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/milvus");
const PATIENCE: Duration = Duration::from_secs(600);

/// Makes each batch a log file of its own.
pub(crate) const SMALL_BUFFERS: &str = "--small-buffers";

/// What it takes to boot Milvus, any number of times, on one etcd and one storage folder.
pub(crate) struct Installation {
    python: PathBuf,
    etcd: String,
    folder: PathBuf,
    port: u16,
}

impl Installation {
    pub(crate) fn new(python: PathBuf, etcd: &Etcd, folder: &Path) -> Self {
        let (etcd, port) = (etcd.endpoints().swap_remove(0), free_address().port());
        Self { python, etcd, folder: folder.into(), port }
    }

    /// Where this run keeps everything.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The storage root.
    pub(crate) fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// Fills the empty etcd and storage root from a recorded data set, without its index builds.
    pub(crate) async fn restore(&self, source: &Path) -> Result<()> {
        let mut restore = self.command("restore");
        restore.arg(source).args(["--rebuild-indexes", "--etcd", &self.etcd]);
        Client::run(restore.arg("--data").arg(self.data())).await
    }

    /// Discards the message queue of a stopped Milvus.
    pub(crate) fn empty_queue(&self) -> Result<()> {
        let mut folders = ["rocksmq", "rocksmq_meta_kv"].into_iter();
        Ok(folders
            .try_for_each(|name| fs::remove_dir_all(self.folder.join("data.run").join(name)))?)
    }

    /// Starts Milvus with these options of `serve`, and waits until it serves.
    pub(crate) async fn boot(&self, options: &[&str]) -> Result<Milvus<'_>> {
        let (started, output) = (Instant::now(), self.folder.join("serve.out"));
        let mut serve = self.command("serve");
        serve.args(options).args(["--etcd", &self.etcd]);
        serve.arg("--data").arg(self.data());
        // In a group of its own, Ctrl-C cannot cut its relays before it has stopped.
        serve.stdin(Stdio::piped()).stdout(File::create(&output)?).process_group(0);
        let mut milvus = Milvus { installation: self, server: serve.spawn()? };
        let exit = eventually(PATIENCE, async || {
            let exit = milvus.server.try_wait()?;
            let is_ready = fs::read_to_string(&output)?.contains("ready");
            ensure!(is_ready || exit.is_some(), "Milvus did not get ready");
            Ok(exit)
        });
        ensure!(exit.await?.is_none(), "Milvus exited while it booted; it needs user namespaces");
        println!("Milvus booted in {:.0?}", started.elapsed());
        Ok(milvus)
    }

    /// Where [`Milvus::answers`] leaves its latest result.
    pub(crate) fn recorded(&self) -> PathBuf {
        self.folder.join("expected.json")
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.args(["-B", PROGRAM, name, "--port", &self.port.to_string()]);
        command
    }
}

/// A Milvus that runs until this is dropped, or this process dies.
pub(crate) struct Milvus<'a> {
    installation: &'a Installation,
    server: Child,
}

impl Milvus<'_> {
    /// Runs one of the plans in `milvus/plans.py`.
    pub(crate) async fn run_workload(&self, plan: &str) -> Result<()> {
        let started = Instant::now();
        Client::run(self.installation.command("workload").arg(plan)).await?;
        println!("the {plan} workload took {:.0?}", started.elapsed());
        Ok(())
    }

    /// What the API says about each collection.
    pub(crate) async fn answers(&self) -> Result<Value> {
        let installation = self.installation;
        Client::run(installation.command("record").arg("--out").arg(&installation.folder)).await?;
        Ok(serde_json::from_slice(&fs::read(installation.recorded())?)?)
    }

    /// Fails unless queries return what a file of [`answers`](Self::answers) says.
    pub(crate) async fn require_rows(&self, expected: &Path) -> Result<()> {
        self.require_rows_without(&[], expected).await
    }

    /// The same, once these collections have been dropped.
    pub(crate) async fn require_rows_without(&self, gone: &[&str], expected: &Path) -> Result<()> {
        let mut check = self.installation.command("check");
        Client::run(check.arg(expected).arg("--without").args(gone)).await
    }

    /// Deletes every third row, and fails unless exactly those go, before and after a flush.
    pub(crate) async fn delete_some_rows(&self) -> Result<()> {
        Client::run(&mut self.installation.command("delete")).await
    }

    /// Flushes every collection.
    pub(crate) async fn flush(&self) -> Result<()> {
        Client::run(&mut self.installation.command("flush")).await
    }
}

impl Drop for Milvus<'_> {
    fn drop(&mut self) {
        // This closes the server's input first, which is its sign to stop.
        let _ = self.server.wait();
    }
}

/// A process that is killed if nobody waits for it any more.
struct Client(Child);

impl Client {
    async fn run(command: &mut Command) -> Result<()> {
        let mut client = Self(command.spawn()?);
        let status = eventually(PATIENCE, async || {
            client.0.try_wait()?.with_context(|| format!("{command:?} did not end"))
        });
        ensure!(status.await?.success(), "{command:?} failed");
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
