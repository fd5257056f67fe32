//! What a node and the parent tell each other, a line of JSON at a time.

use serde::{Deserialize, Serialize};

use crate::workload::CommitId;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    StopWriting,
    SendFingerprint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Following,
    Promoted,
    Answered(CommitId, Outcome),
    Published(Publication),
    Fingerprint(u64),
}

/// What a writer was told of its commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Acknowledged,
    NotApplied,
    Unknown,
}

/// A snapshot that a node's store has published.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Publication {
    pub(crate) incarnation: u32,
    pub(crate) by_follower: bool,
    pub(crate) commit: u64,
    pub(crate) digest: u64,
    pub(crate) is_whole: bool,
}
