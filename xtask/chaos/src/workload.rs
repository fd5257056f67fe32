//! Commits whose loss or partial application shows.
//!
//! Each writer has a channel and some analyze tasks. A commit replaces the tasks, and puts a
//! [`Stamp`] in the channel's checkpoint that names the new ones and the commit before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use anyhow::{Context, Result};
use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_model::{AnalyzeTask, Channel, CollectionId, MsgPosition, Stored, TaskId, Timestamp};
use segmeta_store::{Builder, Error, Snapshot, Store, Tx};
use serde::{Deserialize, Serialize};

pub(crate) const WRITERS: u32 = 64;
/// What the nodes take for etcd's limit. It is low so that journals are cheap, and can be so
/// frequent that faults land in the middle of them.
pub(crate) const REQUEST_BYTES: usize = 64 << 10;
const LARGE_TASKS: u32 = 24;
const LARGE_TASK_BYTES: usize = REQUEST_BYTES / 8;

/// Names a commit. An incarnation is one process, which owns the root at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CommitId {
    pub(crate) incarnation: u32,
    pub(crate) serial: u32,
}

impl fmt::Display for CommitId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "commit {} of incarnation {}", self.serial, self.incarnation)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    pub(crate) writer: u32,
    pub(crate) id: CommitId,
    /// The writer's last commit, as the owner knew it.
    pub(crate) previous: Option<CommitId>,
    pub(crate) tasks: u32,
}

impl Stamp {
    pub(crate) fn task_ids(self) -> impl Iterator<Item = TaskId> + Clone {
        let first = i64::from(self.id.incarnation) << 40 | i64::from(self.id.serial) << 8;
        (0..self.tasks).map(move |index| TaskId(first + i64::from(index)))
    }

    /// The incarnation whose commit made a task.
    pub(crate) fn author(task: TaskId) -> u32 {
        (task.0 >> 40) as u32
    }

    pub(crate) fn read(checkpoint: &MsgPosition) -> Result<Self> {
        let words = checkpoint.msg_id.0.as_chunks().0.as_array().context("a damaged stamp")?;
        let [writer, tasks, incarnation, serial, author, earlier] = words.map(u32::from_le_bytes);
        let previous = (author != 0).then_some(CommitId { incarnation: author, serial: earlier });
        Ok(Self { writer, id: CommitId { incarnation, serial }, previous, tasks })
    }

    fn bytes(self) -> Vec<u8> {
        let Self { writer, id, previous, tasks } = self;
        let (author, earlier) = previous.map_or((0, 0), |id| (id.incarnation, id.serial));
        [writer, tasks, id.incarnation, id.serial, author, earlier].map(u32::to_le_bytes).concat()
    }
}

pub(crate) fn builder() -> Builder {
    Store::builder().with::<AnalyzeMeta>().with::<ChannelMeta>()
}

/// Stages one commit. A large one takes three times what fits in a request.
pub(crate) fn edit(tx: &mut Tx<'_>, writer: u32, id: CommitId, large: bool) -> Result<(), Error> {
    let channel = Channel::from(format!("writer_{writer}").as_str());
    let checkpoint = tx.get::<ChannelMeta>()?.checkpoint(&channel);
    let time = Timestamp(checkpoint.map_or(1, |checkpoint| checkpoint.timestamp.0 + 1));
    let last = checkpoint.map(Stamp::read).transpose().map_err(Error::custom)?;
    let (tasks, bytes) = if large { (LARGE_TASKS, LARGE_TASK_BYTES) } else { (2, 8) };
    let stamp = Stamp { writer, id, previous: last.map(|last| last.id), tasks };

    let mut analyze = tx.edit::<AnalyzeMeta>()?;
    last.into_iter().flat_map(Stamp::task_ids).try_for_each(|task| analyze.remove(task))?;
    for task_id in stamp.task_ids() {
        analyze.add(AnalyzeTask {
            task_id,
            collection_id: CollectionId(i64::from(writer) + 1),
            centroids_file: "x".repeat(bytes),
            ..Default::default()
        })?;
    }
    let checkpoint = MsgPosition::new(channel, stamp.bytes(), time);
    tx.edit::<ChannelMeta>()?.advance_checkpoint(checkpoint).map(drop)
}

/// What a store holds of the workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Contents {
    /// By writer.
    pub(crate) stamps: BTreeMap<u32, Stamp>,
    pub(crate) tasks: BTreeSet<TaskId>,
}

impl Contents {
    pub(crate) fn of(snapshot: &Snapshot) -> Result<Self> {
        let stamps = snapshot.get::<ChannelMeta>()?.checkpoints().map(Stamp::read);
        Ok(Self {
            stamps: stamps.map(|stamp| stamp.map(|it| (it.writer, it))).collect::<Result<_>>()?,
            tasks: snapshot.get::<AnalyzeMeta>()?.iter().map(|task| task.task_id).collect(),
        })
    }

    /// Whether the tasks are exactly those that the stamps name.
    pub(crate) fn is_whole(&self) -> bool {
        let mut named = self.stamps.values().flat_map(|stamp| stamp.task_ids());
        named.clone().count() == self.tasks.len() && named.all(|task| self.tasks.contains(&task))
    }

    pub(crate) fn digest(&self) -> u64 {
        hash(self)
    }
}

/// A digest of every byte of every record, and of the commit number.
pub(crate) fn fingerprint(snapshot: &Snapshot) -> Result<u64> {
    let tasks = snapshot.get::<AnalyzeMeta>()?.iter().map(Stored::encode);
    let checkpoints = snapshot.get::<ChannelMeta>()?.checkpoints().map(Stored::encode);
    Ok(hash((snapshot.commit_number(), tasks.chain(checkpoints).collect::<BTreeSet<_>>())))
}

/// The same in every process of one binary.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
