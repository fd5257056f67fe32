//! Cuts a range into pieces without knowing its keys.
//!
//! etcd walks its index over a whole range for every request, however low the limit. Paging by
//! limit alone therefore takes quadratic time, and each request needs an upper bound as well.

use segmeta_kv::KeyRange;

/// What is left of `range` after a page that ran from key `first` to key `last`, in pieces.
///
/// The page shows at what depth keys differ. The first piece ends where that changes, and each
/// further one a byte higher up, so that it is about ten times as wide when keys are decimal.
pub(crate) fn pieces_after(range: &KeyRange, first: &[u8], last: &[u8]) -> Vec<KeyRange> {
    let shared = |left: &[u8], right: &[u8]| {
        left.iter().zip(right).take_while(|(left, right)| left == right).count()
    };
    let top = shared(&range.start, range.end.as_deref().unwrap_or_default());
    let mut cuts: Vec<Vec<u8>> = (top + 1..=shared(first, last))
        .filter_map(|depth| KeyRange::prefix(&last[..depth]).end)
        .collect();
    // If this is such a piece and it overflowed, each of its siblings is likely to be large too.
    if let Some((&digit @ b'0'..=b'8', stem)) = range.start.split_last() {
        cuts.extend((digit + 1..=b'9').map(|sibling| [stem, &[sibling]].concat()));
    }
    let rest = rest_after(range, last);
    cuts.retain(|cut| *cut > rest.start && rest.contains(cut));
    cuts.sort();
    cuts.dedup();
    let ends = cuts.clone().into_iter().map(Some).chain([rest.end]);
    [rest.start]
        .into_iter()
        .chain(cuts)
        .zip(ends)
        .map(|(start, end)| KeyRange { start, end })
        .collect()
}

/// What is left of `range` after key `last`.
pub(crate) fn rest_after(range: &KeyRange, last: &[u8]) -> KeyRange {
    KeyRange { start: [last, &[0]].concat(), end: range.end.clone() }
}
