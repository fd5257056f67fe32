//! Claims, which keep two compactions from picking the same segment.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use segmeta_model::{SegmentId, SegmentState};
use segmeta_store::{Handle, Result};

use crate::{SegmentEditor, SegmentMeta, record};

/// The sole right to rewrite some segments, until it is dropped.
///
/// To keep the segments for longer, [redeem](SegmentEditor::redeem) it in the commit that stores a
/// task over them. That task then holds them, across restarts too, until it ends.
#[derive(Debug)]
#[must_use = "dropping a claim releases it"]
pub struct Claim {
    segments: Vec<SegmentId>,
    claimed: Arc<Mutex<HashSet<SegmentId>>>,
}

impl Claim {
    /// The claimed segments, in the order of their ids.
    pub fn segments(&self) -> &[SegmentId] {
        &self.segments
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.claimed.lock();
        for id in &self.segments {
            claimed.remove(id);
        }
    }
}

/// Claiming segments. It never waits for the store. Do not call it inside a commit.
pub trait Claims {
    /// Claims all of `segments` or none. Each must be flushed, both as stored and as staged, and
    /// must not be held by another claim or by an unfinished task.
    fn claim(&self, segments: &[SegmentId]) -> Result<Claim>;

    /// Whether a claim or an unfinished task holds `segment`.
    fn is_claimed(&self, segment: SegmentId) -> Result<bool>;
}

impl Claims for Handle<SegmentMeta> {
    fn claim(&self, segments: &[SegmentId]) -> Result<Claim> {
        let mut segments = segments.to_vec();
        segments.sort();
        segments.dedup();
        self.with_memory(|memory, states| {
            let mut claimed = memory.claimed.lock();
            for &id in &segments {
                require_flushed(states.durable, id)?;
                require_flushed(states.staged, id)?;
                if claimed.contains(&id) || states.is_held(id) {
                    return Err(record(id).conflict("it is claimed already"));
                }
            }
            claimed.extend(&segments);
            Ok(Claim { segments, claimed: memory.claimed.clone() })
        })
    }

    fn is_claimed(&self, segment: SegmentId) -> Result<bool> {
        self.with_memory(|memory, states| {
            Ok(memory.claimed.lock().contains(&segment) || states.is_held(segment))
        })
    }
}

impl SegmentEditor<'_> {
    /// Checks that a claim still stands, and releases it to the rest of this commit, which nobody
    /// can get ahead of. Returns its segments.
    pub fn redeem(&mut self, claim: Claim) -> Result<Vec<SegmentId>> {
        for &id in claim.segments() {
            if !Arc::ptr_eq(&claim.claimed, &self.0.memory().claimed) {
                return Err(record(id).conflict("its claim was made under another owner"));
            }
            require_flushed(self, id)?;
        }
        Ok(claim.segments.clone())
    }

    /// Refuses a segment that a [`Claim`] holds.
    pub fn require_unclaimed(&self, id: SegmentId) -> Result<()> {
        if self.0.memory().claimed.lock().contains(&id) {
            return Err(record(id).conflict("it is claimed, and the claim was not redeemed"));
        }
        Ok(())
    }
}

fn require_flushed(segments: &SegmentMeta, id: SegmentId) -> Result<()> {
    match segments.require(id)?.state() {
        SegmentState::Flushed => Ok(()),
        state => {
            Err(record(id)
                .conflict(format!("it is {state}, and only flushed segments can be claimed")))
        }
    }
}
