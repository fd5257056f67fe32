//! Reads ranges of any size at one revision.
//!
//! Most scans fit a first small page of each range. A larger one starts again with a watch open,
//! and reads bounded pieces in parallel. If its revision is compacted away meanwhile, it reads the
//! rest as it is now, and ends with every change that the watch saw.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, GetResponse};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use segmeta_kv::{KeyRange, KvError, Page, Pages, Revision};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, revision_of};
use crate::split::{pieces_after, rest_after};
use crate::watch::{Watch, bounds, changes, entry, is_empty, progress};

const FIRST_PAGE_KEYS: usize = 1000;
const MAX_PAGE_KEYS: usize = 50_000;
const PAGE_BYTES: usize = 16 << 20;
const REQUESTS_AT_ONCE: usize = 4;
/// How long a watch must be silent before its word on progress is taken. Before etcd 3.4.25 that
/// word can overtake events.
const SILENCE: Duration = Duration::from_millis(500);

/// A range that is still to be read, and how many keys to ask for.
struct Piece {
    range: KeyRange,
    limit: usize,
}

pub(crate) async fn scan(
    cluster: &Arc<Cluster>,
    mut ranges: Vec<KeyRange>,
) -> Result<Pages, KvError> {
    ranges.retain(|range| !is_empty(range));
    let first_page = |range: &KeyRange| Piece { range: range.clone(), limit: FIRST_PAGE_KEYS };
    let Some((first, others)) = ranges.split_first() else {
        let nothing = Page::of_keys(cluster.revision_without_key().await?);
        return Ok(stream::iter([Ok(nothing)]).boxed());
    };
    let mut read = vec![fetch(cluster, first_page(first), None).await?];
    let revision = read[0].0.revision();
    read.extend(
        try_join_all(others.iter().map(|range| fetch(cluster, first_page(range), Some(revision))))
            .await?,
    );
    if read.iter().all(|(page, rest)| rest.is_empty() && page.revision() == revision) {
        return Ok(stream::iter(read).map(|(page, _)| Ok(page)).boxed());
    }

    // Those pages only served to find the pieces.
    let mut todo = VecDeque::new();
    for (range, (_, rest)) in ranges.iter().zip(read) {
        let end = rest.first().map_or(range.end.clone(), |next| Some(next.range.start.clone()));
        todo.push_back(first_page(&KeyRange { start: range.start.clone(), end }));
        todo.extend(rest);
    }
    let hull = others.iter().cloned().fold(first.clone(), |hull, range| KeyRange {
        start: hull.start.min(range.start),
        end: hull.end.zip(range.end).map(|(left, right)| left.max(right)),
    });
    let watch = Watch::open(cluster, &hull, None).await;
    let revision = cluster.revision(bounds(first).0).await?;

    let (sender, mut receiver) = mpsc::channel(1);
    let long = LongScan { cluster: cluster.clone(), ranges, revision, watch, changes: Vec::new() };
    let task = tokio::spawn(async move { long.run(todo, &sender).await });
    // A task that died with its runtime must not pass for a scan that is complete.
    let failure = stream::once(task).filter_map(|ended| async {
        ended.unwrap_or_else(|error| Err(KvError::Failed(error.to_string()))).err().map(Err)
    });
    Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed())
}

/// One page of a piece, and the pieces that are left of it. The page is at `revision` if etcd still
/// has that, and otherwise at the latest.
async fn fetch(
    cluster: &Cluster,
    mut piece: Piece,
    mut revision: Option<Revision>,
) -> Result<(Page, Vec<Piece>), KvError> {
    let (start, end) = bounds(&piece.range);
    let answer = loop {
        let options = GetOptions::new().with_range(end).with_limit(piece.limit as i64);
        match cluster
            .get(start, options.with_revision(revision.map_or(0, |revision| revision.0 as i64)))
            .await
        {
            Err(KvError::Compacted) if revision.is_some() => revision = None,
            Err(KvError::TooLarge(_)) if piece.limit > 1 => piece.limit /= 2,
            answer => break answer?,
        }
    };
    let mut page = Page::of_keys(revision.unwrap_or(revision_of(answer.header())));
    answer.kvs().iter().for_each(|pair| page.push(entry(pair)));
    let rest = left_of(&piece.range, &answer, page.size());
    Ok((page, rest))
}

fn left_of(range: &KeyRange, answer: &GetResponse, bytes: usize) -> Vec<Piece> {
    let pairs = answer.kvs();
    let (true, Some(first), Some(last)) = (answer.more(), pairs.first(), pairs.last()) else {
        return Vec::new();
    };
    let limit = (PAGE_BYTES / bytes.div_ceil(pairs.len()).max(1)).clamp(1, MAX_PAGE_KEYS);
    let fits_one_page = answer.count() as usize <= pairs.len() + limit;
    let ranges = if fits_one_page {
        vec![rest_after(range, last.key())]
    } else {
        pieces_after(range, first.key(), last.key())
    };
    ranges.into_iter().map(|range| Piece { range, limit }).collect()
}

struct LongScan {
    cluster: Arc<Cluster>,
    ranges: Vec<KeyRange>,
    revision: Revision,
    /// A watch that has failed matters only if the revision is lost too.
    watch: Result<Watch, KvError>,
    changes: Vec<Page>,
}

impl LongScan {
    async fn run(
        mut self,
        mut todo: VecDeque<Piece>,
        reader: &mpsc::Sender<Page>,
    ) -> Result<(), KvError> {
        let (mut requests, mut ready, mut latest) = (JoinSet::new(), None, self.revision);
        while !(todo.is_empty() && requests.is_empty() && ready.is_none()) {
            for piece in todo.drain(..todo.len().min(REQUESTS_AT_ONCE - requests.len())) {
                let (cluster, revision) = (self.cluster.clone(), Some(latest));
                requests.spawn(async move { fetch(&cluster, piece, revision).await });
            }
            // The watch is read even while the reader is busy, or etcd would let it fall behind.
            tokio::select! {
                room = reader.reserve(), if ready.is_some() => {
                    let (Ok(room), Some(page)) = (room, ready.take()) else { return Ok(()) };
                    room.send(page);
                }
                Some(fetched) = requests.join_next(), if ready.is_none() => {
                    let (page, rest) = fetched.map_err(|error| KvError::Failed(error.to_string()))??;
                    latest = latest.max(page.revision());
                    // Depth first, so that keys come roughly in order.
                    rest.into_iter().rev().for_each(|piece| todo.push_front(piece));
                    ready = Some(page);
                }
                _ = self.listen(), if self.watch.is_ok() => {}
            }
        }
        if latest > self.revision {
            self.catch_up(latest).await.map_err(|_| KvError::Compacted)?;
            for page in self.changes {
                let _ = reader.send(page).await;
            }
        }
        Ok(())
    }

    /// Takes in one answer of the watch. Returns the revision that it reports, if it has no events.
    async fn listen(&mut self) -> Result<Option<Revision>, KvError> {
        let answer = self.watch.as_mut().map_err(|error| error.clone())?.next().await;
        let answer = answer.inspect_err(|error| self.watch = Err(error.clone()))?;
        self.changes.extend(changes(&answer, self.revision, |key| {
            self.ranges.iter().any(|range| range.contains(key))
        }));
        Ok(progress(&answer))
    }

    /// Waits until `changes` leads to `latest` or beyond.
    async fn catch_up(&mut self, latest: Revision) -> Result<(), KvError> {
        let mut silence = Duration::ZERO;
        while self.changes.last().is_none_or(|page| page.revision() < latest) {
            match tokio::time::timeout(SILENCE, self.listen()).await {
                Ok(heard) => {
                    let is_quiet = !std::mem::take(&mut silence).is_zero();
                    self.changes.extend(
                        heard?
                            .filter(|reached| is_quiet && *reached >= latest)
                            .map(|_| Page::of_changes(latest)),
                    );
                }
                Err(_) if silence > self.cluster.config.request_timeout => {
                    return Err(KvError::Unreachable("a watch fell silent".into()));
                }
                Err(_) => {
                    silence += SILENCE;
                    self.watch.as_mut().map_err(|error| error.clone())?.ask_for_progress().await?;
                }
            }
        }
        Ok(())
    }
}
