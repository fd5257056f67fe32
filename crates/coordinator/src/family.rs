//! Where a segment came from and what became of it.

use std::collections::HashSet;

use segmeta_model::SegmentId;
use segmeta_store::Result;

use crate::{MetaSnapshot, segment_record};

/// A segment's relatives. Each list is a tree, depth first, with siblings by id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lineage {
    /// What it was made from. Some may have been collected.
    pub ancestors: Vec<Relative>,
    /// What was made from it.
    pub descendants: Vec<Relative>,
}

/// One step of a [`Lineage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relative {
    /// The segment that the step reaches.
    pub id: SegmentId,
    /// The segment that it starts from.
    pub via: SegmentId,
    /// 1 for a parent or a child.
    pub depth: usize,
    /// Whether an earlier step reached it too, and so lists its further relatives.
    pub is_repeat: bool,
}

impl MetaSnapshot {
    /// The ancestors and descendants of a segment, which may be a collected parent.
    pub fn lineage(&self, id: SegmentId) -> Result<Lineage> {
        let descendants =
            walk(id, |id| self.segments.children(id).map(|child| child.id()).collect());
        if descendants.is_empty() && self.segments.get(id).is_none() {
            return Err(segment_record(id).not_found());
        }
        let parents = |id| self.segments.get(id).map(|segment| segment.parents().to_vec());
        Ok(Lineage { ancestors: walk(id, |id| parents(id).unwrap_or_default()), descendants })
    }
}

/// Does not recurse, as a lineage can be thousands deep, or a cycle.
fn walk(start: SegmentId, next: impl Fn(SegmentId) -> Vec<SegmentId>) -> Vec<Relative> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut todo = vec![(start, start, 0)];
    while let Some((id, via, depth)) = todo.pop() {
        let is_repeat = !seen.insert(id);
        if depth > 0 {
            found.push(Relative { id, via, depth, is_repeat });
        }
        if !is_repeat {
            let mut further = next(id);
            further.sort_unstable();
            further.dedup();
            todo.extend(further.into_iter().rev().map(|further| (further, id, depth + 1)));
        }
    }
    found
}
