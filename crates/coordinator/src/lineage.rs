//! Walks over what was compacted from what. Stored lineage may be deep, or even cyclic.

use foldhash::HashSet;
use segmeta_model::SegmentId;
use segmeta_segment::{Segment, SegmentMeta};

/// Everything that was made from `roots`, in any state, each once.
pub fn descendants(
    segments: &SegmentMeta,
    roots: impl IntoIterator<Item = SegmentId>,
) -> Vec<&Segment> {
    let mut found: Vec<&Segment> = Vec::new();
    let (mut seen, mut roots, mut next) = (HashSet::default(), roots.into_iter(), 0);
    while let Some(id) =
        roots.next().or_else(|| found.get(next).map(|segment| segment.id()).inspect(|_| next += 1))
    {
        found.extend(segments.children(id).filter(|child| seen.insert(child.id())));
    }
    found
}

/// Whether the segment exists and is not dropped.
pub(crate) fn is_live(segments: &SegmentMeta, id: SegmentId) -> bool {
    segments.get(id).is_some_and(|segment| segment.state().is_healthy())
}

/// Whether the segment's rows are also in a live segment that was made from it.
pub(crate) fn has_live_copy(segments: &SegmentMeta, id: SegmentId) -> bool {
    descendants(segments, [id]).iter().any(|copy| copy.state().is_healthy())
}

/// Whether `segment` is a compaction's output that has not been published.
pub fn is_draft(segment: &Segment) -> bool {
    segment.is_invisible() && segment.is_created_by_compaction()
}

/// Whether `segment` is a draft that led nowhere, and so never took the place of its parents.
pub(crate) fn is_abandoned(segments: &SegmentMeta, segment: &Segment) -> bool {
    let is_dead_draft = |segment: &Segment| is_draft(segment) && !segment.state().is_healthy();
    if !is_dead_draft(segment) {
        return false;
    }
    // Stops at the first published segment, below which the lineage may be of any depth.
    let (mut seen, mut todo) = (HashSet::default(), vec![segment]);
    while let Some(draft) = todo.pop() {
        if !is_dead_draft(draft) {
            return false;
        }
        todo.extend(segments.children(draft.id()).filter(|child| seen.insert(child.id())));
    }
    true
}
