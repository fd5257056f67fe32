//! Watches.

use etcd_client::{EventType, KeyValue, WatchOptions, WatchResponse, WatchStream};
use futures::{StreamExt, stream};
use segmeta_kv::{Entry, KeyRange, KvError, Page, Pages, Revision};

use crate::cluster::{Cluster, revision_of};
use crate::failure::Failure;

/// A range as etcd spells it, where a zero byte stands for "no bound".
pub(crate) fn bounds(range: &KeyRange) -> (&[u8], &[u8]) {
    (if range.start.is_empty() { &[0] } else { &range.start }, range.end.as_deref().unwrap_or(&[0]))
}

/// Whether no key of etcd's can lie in `range`. etcd would read some such ranges as unbounded.
pub(crate) fn is_empty(range: &KeyRange) -> bool {
    range.end.as_deref().is_some_and(|end| end <= bounds(range).0)
}

pub(crate) fn entry(pair: &KeyValue) -> Entry<'_> {
    Entry { key: pair.key(), value: Some(pair.value()), leased: pair.lease() != 0 }
}

pub(crate) async fn watch(
    cluster: &Cluster,
    range: KeyRange,
    after: Revision,
) -> Result<Pages, KvError> {
    if is_empty(&range) {
        return Ok(stream::pending().boxed());
    }
    // A cluster that was restored from a backup would wait, in silence, for a revision of old.
    if cluster.revision(bounds(&range).0).await? < after {
        return Err(KvError::Compacted);
    }
    // Older servers lose a delete made at the very revision that they compact to. Starting one
    // revision early turns that case into an error.
    let watch = Watch::open(cluster, &range, Some(after.max(Revision(1)))).await?;
    let pages = stream::try_unfold(watch, move |mut watch| async move {
        loop {
            if let Some(page) = changes(&watch.next().await?, after, |_| true) {
                return Ok(Some((page, watch)));
            }
        }
    });
    Ok(pages.boxed())
}

/// The events after `after` whose keys are `wanted`, unless there is no event after it at all.
pub(crate) fn changes(
    answer: &WatchResponse,
    after: Revision,
    wanted: impl Fn(&[u8]) -> bool,
) -> Option<Page> {
    let pairs = answer.events().iter().filter_map(|event| Some((event.event_type(), event.kv()?)));
    let later = pairs.filter(|(_, pair)| pair.mod_revision() as u64 > after.0);
    // The header can be ahead of the events while a watch is catching up.
    let mut page = Page::of_changes(Revision(later.clone().next_back()?.1.mod_revision() as u64));
    for (kind, pair) in later.filter(|(_, pair)| wanted(pair.key())) {
        page.push(Entry { value: (kind == EventType::Put).then(|| pair.value()), ..entry(pair) });
    }
    Some(page)
}

/// One watch on one member. etcd never splits a revision between two of its answers.
pub(crate) struct Watch(WatchStream);

impl Watch {
    /// Starts at revision `from`, or else at the member's next one.
    pub(crate) async fn open(
        cluster: &Cluster,
        range: &KeyRange,
        from: Option<Revision>,
    ) -> Result<Self, KvError> {
        let (start, end) = bounds(range);
        let options = WatchOptions::new()
            .with_range(end)
            .with_start_revision(from.map_or(0, |revision| revision.0 as i64));
        let options = &options;
        let opening = cluster.read(|client| async move {
            let create = || async {
                let mut watcher = client.watch_client().max_decoding_message_size(usize::MAX);
                let mut stream = watcher.watch(start, Some(options.clone())).await?;
                stream.message().await.map(|created| (stream, created))
            };
            match create().await? {
                // The client only renews its token when a call fails, and here the call succeeds.
                (_, Some(created)) if created.canceled() => client.refresh_token().await?,
                opened => return Ok(opened),
            }
            create().await
        });
        let (stream, created) = opening.await?;
        check(created).map(|_| Self(stream))
    }

    /// The next answer. Dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Result<WatchResponse, KvError> {
        check(self.0.message().await.map_err(broken)?)
    }

    /// Asks for an answer without events, which says how far the watch has got.
    pub(crate) async fn ask_for_progress(&mut self) -> Result<(), KvError> {
        self.0.request_progress().await.map_err(broken)
    }
}

/// The revision that an answer without events reports.
pub(crate) fn progress(answer: &WatchResponse) -> Option<Revision> {
    answer.events().is_empty().then(|| revision_of(answer.header()))
}

fn check(answer: Option<WatchResponse>) -> Result<WatchResponse, KvError> {
    let answer = answer.ok_or_else(|| KvError::Unreachable("etcd closed a watch".into()))?;
    let reason = || format!("etcd cancelled a watch: {}", answer.cancel_reason());
    match answer.canceled() {
        _ if answer.compact_revision() > 0 => Err(KvError::Compacted),
        true if answer.cancel_reason().contains("permission denied") => {
            Err(KvError::Denied(reason()))
        }
        true => Err(KvError::Unreachable(reason())),
        false => Ok(answer),
    }
}

fn broken(error: etcd_client::Error) -> KvError {
    match Failure::of("a watch", &error) {
        Failure::Refused(error) => error,
        Failure::NotSent(detail) | Failure::NoAnswer(detail) => KvError::Unreachable(detail),
    }
}
