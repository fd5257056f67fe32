//! Reads every published snapshot as a query node would, and compares the result with the model.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use segmeta_coordinator::{Meta, MetaSnapshot, RecoveryView};
use segmeta_model::{Clock, IndexState, PartitionId, SegmentId};
use segmeta_segment::Segment;
use segmeta_store::{Error, FeedError, Snapshot};

use crate::bucket::Contents;
use crate::compaction::stats_file;
use crate::jobs::index_file;
use crate::outcome::{Event, Invariant};
use crate::shard::{Entry, Shard};
use crate::world::World;

const FEED_CAPACITY: usize = 256;

type Verdict<T = ()> = Result<T, (Invariant, String)>;

/// Each served row, with the segments that serve it. `None` is the queue.
type Served = BTreeMap<Entry, Vec<Option<SegmentId>>>;

/// Audits what `meta` shows now, and every commit that it publishes from now on.
pub(crate) fn watch(world: &Rc<World>, meta: &Meta) {
    let (first, mut feed) = meta.store().subscribe(FEED_CAPACITY);
    audit(world, &first);
    world.spawn(|world| async move {
        loop {
            match feed.next().await {
                Ok(commit) => audit(&world, &commit.after),
                Err(FeedError::Closed) => return,
                Err(lag) => return world.recorder.fail(Invariant::FeedKeepsUp, lag.to_string()),
            }
        }
    });
}

/// Whether `meta` has dropped neither the shard nor `partition`.
pub(crate) fn is_served(meta: &MetaSnapshot, shard: &Shard, partition: PartitionId) -> bool {
    meta.channels.is_live(&shard.channel)
        && meta.collections.is_partition_live(shard.collection, partition)
}

fn audit(world: &World, snapshot: &Snapshot) {
    let meta = MetaSnapshot::of(snapshot, world.clock.now()).expect("every domain is open");
    let number = snapshot.commit_number();
    world.recorder.note(format_args!("commit {number}: {} segments", meta.segments.len()));
    world.recorder.count(Event::SnapshotAudited);
    let mut reader = Reader { world, meta: &meta, files: BTreeSet::new() };
    let rows = world.shards.iter().try_for_each(|shard| reader.check(&shard.borrow()));
    if let Err((invariant, detail)) = rows.and_then(|()| run_checker(&meta)) {
        world.recorder.fail(invariant, format!("at commit {number}, {detail}"));
    }
    if number >= world.newest.borrow().store.commit_number() {
        world.bucket.protect(reader.files);
        world.newest.replace(meta);
    }
}

fn run_checker(meta: &MetaSnapshot) -> Verdict {
    let report = meta.check();
    let first = report.errors().map(|finding| format!("{finding:?}")).min();
    first.map_or(Ok(()), |finding| Err((Invariant::CheckerClean, finding)))
}

struct Reader<'a> {
    world: &'a World,
    meta: &'a MetaSnapshot,
    /// The files that it has needed.
    files: BTreeSet<String>,
}

impl Reader<'_> {
    fn check(&mut self, shard: &Shard) -> Verdict {
        let served = match self.meta.recovery_view(&shard.channel) {
            Ok(view) => self.serve(shard, &view)?,
            Err(Error::NotFound(_)) => Served::new(),
            Err(error) => return Err((Invariant::NoUnexpectedError, error.to_string())),
        };
        // A drop may take effect at any time after it was asked for.
        let is_dropped = |partition| {
            shard.doomed.contains(&partition) && !is_served(self.meta, shard, partition)
        };
        for (row, sources) in &served {
            if shard.live.get(row).is_none_or(|partition| is_dropped(*partition)) {
                return Err((Invariant::NoRowReturns, format!("{sources:?} serves {row:?}")));
            }
            if sources.len() > 1 {
                return Err((Invariant::NoRowDoubled, format!("{sources:?} all serve {row:?}")));
            }
        }
        let mut expected = shard.live.iter().filter(|(_, partition)| !is_dropped(**partition));
        match expected.find(|(row, _)| !served.contains_key(row)) {
            Some((row, _)) => Err((Invariant::NoRowLost, format!("nothing serves {row:?}"))),
            None => Ok(()),
        }
    }

    fn serve(&mut self, shard: &Shard, view: &RecoveryView) -> Verdict<Served> {
        if view.flushed.iter().any(|segment| !segment.state().is_healthy()) {
            self.world.recorder.count(Event::FallbackServed);
        }
        for (&partition, &version) in &view.stats_versions {
            if is_served(self.meta, shard, partition) {
                self.need(stats_file(shard.collection, partition, &shard.channel, version))?;
            }
        }
        let (mut rows, mut deletes) = (Vec::new(), Vec::new());
        let loaded = || view.flushed.iter().chain(&view.growing);
        for segment in loaded() {
            let (contents, source) = (self.load(segment)?, Some(segment.id()));
            rows.extend(contents.remaining().map(|row| (row, segment.partition(), source)));
        }
        for segment in &view.level_zero {
            let contents = self.load(segment)?;
            deletes
                .extend(contents.deletes.into_iter().map(|delete| (delete, segment.partition())));
        }

        let covered: BTreeMap<_, _> = loaded()
            .chain(self.meta.replay_exclusions(&shard.channel))
            .map(|segment| (segment.id(), segment.dml_time()))
            .collect();
        let resume_at = view.resume_at.as_ref().map(|position| position.timestamp);
        let seen = shard.queue.partition_point(|message| Some(message.entry.time) <= resume_at);
        for message in &shard.queue[seen..] {
            match message.segment {
                None => deletes.push((message.entry, message.partition)),
                Some(id) if covered.get(&id).copied().flatten() >= Some(message.entry.time) => {}
                Some(_) if !is_served(self.meta, shard, message.partition) => {}
                Some(_) => rows.push((message.entry, message.partition, None)),
            }
        }

        let mut served = Served::new();
        for (row, partition, source) in rows {
            let removes = |(delete, scope): &(Entry, PartitionId)| {
                delete.hits(row) && [PartitionId::ALL, partition].contains(scope)
            };
            if !deletes.iter().any(removes) {
                served.entry(row).or_default().push(source);
            }
        }
        Ok(served)
    }

    fn load(&mut self, segment: &Segment) -> Verdict<Contents> {
        let indexes = &self.meta.indexes;
        for build in indexes.builds_by_segment(segment.id()) {
            let is_live = indexes.is_definition_live(build.collection_id, build.index_id);
            if is_live && build.state == IndexState::Finished {
                self.need(index_file(build, build.index_version))?;
            }
        }
        let mut contents = self.world.bucket.read(segment).map_err(missing)?;
        self.files.extend(contents.paths.drain(..));
        Ok(contents)
    }

    fn need(&mut self, path: String) -> Verdict {
        if !self.world.bucket.has(&path) {
            return Err(missing(path));
        }
        self.files.insert(path);
        Ok(())
    }
}

fn missing(path: String) -> (Invariant, String) {
    (Invariant::NoServedFileGone, format!("{path} is missing"))
}
