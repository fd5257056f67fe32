//! Every revision under the root, from a watch that uses neither the engine nor its backend.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Client, Event, EventType, WatchOptions};
use parking_lot::Mutex;
use segmeta_model::{MsgPosition, Stored, TaskId, keys};
use segmeta_store::DEFAULT_ROOT;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::workload::Stamp;

const HEAD: &str = "segmeta/store/head";
/// After this much silence the member may be paused, so the next one is tried.
const SILENCE: Duration = Duration::from_secs(2);

/// One etcd transaction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Revision {
    pub(crate) number: i64,
    pub(crate) head: Option<Head>,
    pub(crate) stamps: Vec<Stamp>,
    pub(crate) added: Vec<TaskId>,
    pub(crate) removed: Vec<TaskId>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub(crate) struct Head {
    pub(crate) epoch: u64,
    pub(crate) commit: u64,
    /// Present while a journal is being applied.
    pub(crate) sealed: Option<IgnoredAny>,
}

#[derive(Clone, Default)]
pub(crate) struct History(Arc<Mutex<Recorded>>);

#[derive(Default)]
struct Recorded {
    revisions: Vec<Revision>,
    failure: Option<String>,
}

impl History {
    /// Records for as long as the cluster lives.
    pub(crate) fn record(cluster: &Cluster) -> Self {
        let (history, endpoints) = (Self::default(), cluster.etcd.endpoints());
        let recorder = history.clone();
        cluster.runtime.spawn(async move {
            for endpoint in endpoints.iter().cycle() {
                if let Err(error) = recorder.watch(endpoint).await {
                    recorder.0.lock().failure = Some(format!("{error:#}"));
                    return;
                }
                sleep(Duration::from_millis(20)).await;
            }
        });
        history
    }

    /// The latest revision recorded. History can be compacted up to it.
    pub(crate) fn reached(&self) -> i64 {
        self.0.lock().revisions.last().map_or(0, |revision| revision.number)
    }

    pub(crate) fn head(&self) -> Result<Head> {
        let recorded = self.0.lock();
        if let Some(failure) = &recorded.failure {
            bail!("the history is incomplete: {failure}");
        }
        Ok(recorded.revisions.iter().rev().find_map(|revision| revision.head).unwrap_or_default())
    }

    pub(crate) fn revisions(&self) -> Vec<Revision> {
        self.0.lock().revisions.clone()
    }

    /// Follows one member until it fails. An error means that recording cannot go on anywhere.
    async fn watch(&self, endpoint: &str) -> Result<()> {
        let options = WatchOptions::new().with_prefix().with_start_revision(self.reached() + 1);
        let opening = async {
            let client = Client::connect([endpoint], None).await?;
            let mut watches = client.watch_client().max_decoding_message_size(usize::MAX);
            watches.watch(format!("{DEFAULT_ROOT}/"), Some(options)).await
        };
        let Ok(Ok(mut stream)) = timeout(SILENCE, opening).await else { return Ok(()) };
        while let Ok(Ok(Some(answer))) = timeout(SILENCE, stream.message()).await {
            ensure!(answer.compact_revision() == 0, "it was compacted before it was read");
            let revisions = &mut self.0.lock().revisions;
            answer.events().iter().try_for_each(|event| absorb(revisions, event))?;
        }
        Ok(())
    }
}

fn absorb(revisions: &mut Vec<Revision>, event: &Event) -> Result<()> {
    let pair = event.kv().context("an event without a key")?;
    let number = pair.mod_revision();
    if revisions.last().is_none_or(|last| last.number != number) {
        revisions.push(Revision { number, ..Revision::default() });
    }
    let revision = revisions.last_mut().expect("there is one now");
    let key = &pair.key_str()?[DEFAULT_ROOT.len() + 1..];
    if key == HEAD {
        revision.head = Some(serde_json::from_slice(pair.value())?);
    } else if key.starts_with(keys::CHECKPOINT) {
        revision.stamps.push(Stamp::read(&MsgPosition::decode(pair.value())?)?);
    } else if let Some(id) = key.strip_prefix(keys::ANALYZE_TASK) {
        match event.event_type() {
            EventType::Put => revision.added.push(TaskId(id.parse()?)),
            EventType::Delete => revision.removed.push(TaskId(id.parse()?)),
        }
    }
    Ok(())
}
