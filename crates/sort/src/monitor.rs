//! Watching and cancelling a job from outside.

use std::fmt;

use tokio::sync::watch;

use crate::{Error, Result};

/// What a job is waiting for. Other work overlaps with it: all fields load from the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Finding out what the files hold.
    #[default]
    Prepare,
    /// Loading keys, timestamps and deletes.
    LoadKeys,
    /// Dropping and ordering rows.
    Sort,
    /// Loading the other fields.
    LoadValues,
    /// Gathering, encoding and uploading.
    Write,
    /// Storing the result in the metadata.
    Commit,
    /// Nothing: it has succeeded.
    Done,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Prepare => "prepare",
            Self::LoadKeys => "load keys",
            Self::Sort => "sort",
            Self::LoadValues => "load values",
            Self::Write => "write",
            Self::Commit => "commit",
            Self::Done => "done",
        })
    }
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing.
    pub phase: Phase,
    /// Stored bytes downloaded.
    pub bytes_read: u64,
    /// Stored bytes uploaded.
    pub bytes_written: u64,
    /// Files uploaded.
    pub files_written: usize,
    /// Files to upload in all; 0 until that is known.
    pub files_to_write: usize,
}

/// Watches and cancels jobs, one at a time. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    pub(crate) progress: watch::Sender<Progress>,
    is_cancelled: watch::Sender<bool>,
}

impl Monitor {
    /// One that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// The progress of the present job, and every change to it.
    pub fn watch(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Ends the present job, unless it has written all its files, and every later one with
    /// [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.is_cancelled.send_replace(true);
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.progress.send_modify(|progress| progress.phase = phase);
    }

    pub(crate) async fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut flag = self.is_cancelled.subscribe();
        tokio::select! {
            biased;
            _ = flag.wait_for(|is_cancelled| *is_cancelled) => Err(Error::Cancelled),
            result = work => result,
        }
    }
}
