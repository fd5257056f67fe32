//! What scans and watches ask for and return.

use futures::stream::BoxStream;

use crate::KvError;

/// A point in a backend's history. It rises with every commit that changes something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

/// A half-open range of keys, in byte order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    /// The first key.
    pub start: Vec<u8>,
    /// The first key after the range, or `None` for no bound.
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: impl Into<Vec<u8>>) -> Self {
        let start = prefix.into();
        let end = start.iter().rposition(|&byte| byte < u8::MAX).map(|last| {
            let mut end = start[..=last].to_vec();
            end[last] += 1;
            end
        });
        Self { start, end }
    }

    /// Exactly one key.
    pub fn key(key: impl Into<Vec<u8>>) -> Self {
        let start = key.into();
        Self { end: Some([&start[..], &[0]].concat()), start }
    }

    /// Whether `key` lies in the range.
    pub fn contains(&self, key: &[u8]) -> bool {
        *key >= *self.start && self.end.as_deref().is_none_or(|end| key < end)
    }
}

/// One key of a [`Page`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The whole key.
    pub key: &'a [u8],
    /// Its value. `None`, a delete, occurs only in a page of changes.
    pub value: Option<&'a [u8]>,
    /// Whether the key lives only as long as some process renews it.
    pub leased: bool,
}

/// A stream of pages. It ends after its first error.
pub type Pages = BoxStream<'static, Result<Page, KvError>>;

/// Entries in one buffer, so that a scan allocates by the page and not by the key.
#[derive(Clone, Debug, Default)]
pub struct Page {
    revision: Revision,
    holds_changes: bool,
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

#[derive(Clone, Debug)]
struct Span {
    key_len: usize,
    value_len: usize,
    deleted: bool,
    leased: bool,
}

impl Page {
    /// An empty page for keys as they were at `revision`.
    pub fn of_keys(revision: Revision) -> Self {
        Self { revision, ..Self::default() }
    }

    /// An empty page for the changes of whole commits, in order, up to `revision`.
    pub fn of_changes(revision: Revision) -> Self {
        Self { holds_changes: true, ..Self::of_keys(revision) }
    }

    /// The revision that the page was read at, or leads to.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Whether the entries change what earlier pages said.
    pub fn holds_changes(&self) -> bool {
        self.holds_changes
    }

    /// The bytes of all keys and values.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Appends an entry.
    pub fn push(&mut self, Entry { key, value, leased }: Entry<'_>) {
        let (deleted, value) = (value.is_none(), value.unwrap_or_default());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.spans.push(Span { key_len: key.len(), value_len: value.len(), deleted, leased });
    }

    /// The entries, in the order pushed.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry<'_>> {
        let mut rest = &self.bytes[..];
        self.spans.iter().map(move |span| {
            let (key, value);
            (key, rest) = rest.split_at(span.key_len);
            (value, rest) = rest.split_at(span.value_len);
            Entry { key, value: (!span.deleted).then_some(value), leased: span.leased }
        })
    }
}
