//! A channel's worker: it reads the queue, writes files, reports them and moves the checkpoint.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use segmeta_coordinator::{DeleteReport, Meta};
use segmeta_model::{PartitionId, SegmentId, Timestamp};
use segmeta_segment::{FlushReport, FlushStage, Logs};
use segmeta_store::{Error, Result};

use crate::audit::is_served;
use crate::outcome::Event;
use crate::shard::{Entry, Shard, counted};
use crate::world::{World, chance, pause, sorted};

#[derive(Clone)]
struct Flusher {
    world: Rc<World>,
    shard: usize,
    /// What has been read but not yet reported. The checkpoint stays before it.
    unreported: Rc<RefCell<BTreeMap<Timestamp, Entry>>>,
}

/// The rows of an unflushed segment.
#[derive(Default)]
struct Buffer {
    partition: PartitionId,
    rows: Vec<Entry>,
    written: usize,
    /// Whether its last report has been sent.
    is_closed: bool,
}

#[derive(Clone)]
enum Report {
    Flush(FlushReport),
    Deletes(DeleteReport),
}

pub(crate) async fn run(world: Rc<World>, shard: usize) {
    let flusher = Flusher { world: world.clone(), shard, unreported: Rc::default() };
    let channel = flusher.shard().channel.clone();
    let (mut buffers, mut offset) = (BTreeMap::<SegmentId, Buffer>::new(), 0);
    loop {
        pause(if shard == 0 { 400..2000 } else { 2000..8000 }).await;
        let meta = world.meta();
        let Ok(time) = meta.timestamp().await else { continue };
        if !world.shards[shard].borrow_mut().advance(time) {
            continue;
        }
        let mut deletes = BTreeMap::<PartitionId, Vec<Entry>>::new();
        for message in &flusher.shard().queue[offset..] {
            offset += 1;
            flusher.unreported.borrow_mut().insert(message.entry.time, message.entry);
            match message.segment {
                Some(segment) => {
                    let buffer = buffers.entry(segment).or_default();
                    buffer.partition = message.partition;
                    buffer.rows.push(message.entry);
                }
                None => deletes.entry(message.partition).or_default().push(message.entry),
            }
        }
        for (partition, deletes) in deletes {
            world.spawn(|_| flusher.clone().store_deletes(partition, deletes, time));
        }

        let known = meta.snapshot().segments;
        let counts = buffers.iter().map(|(id, buffer)| (*id, counted(buffer.rows.len())));
        let counts: Vec<_> = counts.filter(|(id, _)| known.get(*id).is_some()).collect();
        let tick = meta.tick(&channel, time, &counts).await;
        let Ok(tick) = world.trace(format_args!("tick {channel}"), tick) else { continue };
        for (&id, buffer) in buffers.iter_mut().filter(|(_, buffer)| !buffer.is_closed) {
            if tick.flushable.contains(&id) {
                buffer.is_closed = true;
                let stage = if chance(25) { FlushStage::FinalUnsorted } else { FlushStage::Final };
                flusher.flush(id, buffer, time, stage).await;
            } else if buffer.written < buffer.rows.len() && chance(50) {
                flusher.flush(id, buffer, time, FlushStage::Partial).await;
            }
        }
        // Ticks must count a segment's rows until they are stored, or a new owner takes it for empty.
        let is_unreported = |row: &Entry| flusher.unreported.borrow().contains_key(&row.time);
        buffers.retain(|_, buffer| !buffer.is_closed || buffer.rows.iter().any(is_unreported));
        if chance(40) {
            world.spawn(|_| flusher.clone().move_checkpoint(time));
        }
    }
}

impl Flusher {
    fn shard(&self) -> Ref<'_, Shard> {
        self.world.shards[self.shard].borrow()
    }

    async fn flush(&self, id: SegmentId, buffer: &mut Buffer, time: Timestamp, stage: FlushStage) {
        let log = self.world.new_id().await;
        let fresh = buffer.rows[buffer.written..].to_vec();
        buffer.written = buffer.rows.len();
        let shard = self.shard();
        let report = Report::Flush(FlushReport {
            segment: id,
            logs: self.world.bucket.write_rows(shard.key(buffer.partition, id), log, &fresh),
            rows: counted(buffer.rows.len()),
            start_position: Some(shard.position(buffer.rows[0].just_before())),
            position: shard.position(time),
            stage,
        });
        let (flusher, partition) = (self.clone(), buffer.partition);
        self.world.spawn(|world| async move {
            while let Err(error) = flusher.deliver(&report).await {
                match error {
                    _ if flusher.is_dropped(partition) => break,
                    Error::NotReady { .. } => world.recorder.count(Event::FlushOvertook),
                    _ => {}
                }
            }
            flusher.settle(Event::FlushReported, &fresh);
        });
    }

    async fn store_deletes(self, partition: PartitionId, deletes: Vec<Entry>, time: Timestamp) {
        if let [delete] = deletes[..]
            && chance(40)
            && self.attach(delete).await
        {
            return self.settle(Event::DeleteAttached, &deletes);
        }
        let (segment, log) = (SegmentId(self.world.new_id().await), self.world.new_id().await);
        let key = self.shard().key(partition, segment);
        let report = Report::Deletes(DeleteReport {
            segment,
            channel: self.shard().channel.clone(),
            partition,
            logs: vec![self.world.bucket.write_deletes(key, log, &deletes)],
            start_position: self.shard().position(deletes[0].just_before()),
            position: self.shard().position(time),
        });
        while self.deliver(&report).await.is_err() && !self.is_dropped(partition) {}
        self.settle(Event::LevelZeroReported, &deletes);
    }

    /// Tries to give a delete straight to the segment with its row, as older workers do.
    async fn attach(&self, delete: Entry) -> bool {
        let (world, segments) = (&self.world, self.world.meta().snapshot().segments);
        let channel = self.shard().channel.clone();
        let row = self.shard().queue.iter().rev().map(|m| m.entry).find(|row| delete.hits(*row));
        let holders = segments.healthy().by_channel(&channel).filter(|segment| {
            !(segment.is_invisible() && segment.is_created_by_compaction())
                && world.bucket.read(segment).is_ok_and(|c| c.rows.iter().any(|r| Some(*r) == row))
        });
        let holder = sorted(holders.map(|segment| segment.id())).pop();
        let Some(holder) = holder.and_then(|id| segments.get(id)) else { return false };
        let log = world.bucket.write_deletes(holder.key(), world.new_id().await, &[delete]);
        let report = Report::Flush(FlushReport {
            segment: holder.id(),
            logs: Logs::deltas([log]),
            rows: holder.rows(),
            position: holder.info().dml_position.expect("its files came with a position"),
            ..FlushReport::default()
        });
        let result = self.deliver(&report).await;
        if let Err(Error::Conflict { .. }) = result {
            world.recorder.count(Event::AttachmentRefused);
        }
        result.is_ok()
    }

    /// Sends a report over a network that delays, and so reorders, and sometimes repeats.
    async fn deliver(&self, report: &Report) -> Result<()> {
        if chance(15) {
            let report = report.clone();
            self.world.spawn(|world| async move {
                pause(0..8000).await;
                let result = report.send(world.meta()).await;
                world.tally(Event::ReportRepeated, report.segment(), result);
            });
        }
        pause(20..if chance(20) { 3000 } else { 400 }).await;
        let result = report.send(self.world.meta()).await;
        self.world.trace(format_args!("report {}", report.segment()), result)
    }

    fn is_dropped(&self, partition: PartitionId) -> bool {
        !is_served(&self.world.newest.borrow(), &self.shard(), partition)
    }

    fn settle(&self, event: Event, entries: &[Entry]) {
        self.world.recorder.count(event);
        self.unreported.borrow_mut().retain(|_, entry| !entries.contains(entry));
    }

    async fn move_checkpoint(self, time: Timestamp) {
        let oldest = self.unreported.borrow().values().next().map(|entry| entry.just_before());
        let time = oldest.map_or(time, |oldest| oldest.min(time));
        let position = self.shard().position(time);
        pause(0..1500).await;
        let result = self.world.meta().advance_checkpoints(vec![position]).await;
        self.world.tally(Event::CheckpointMoved, format_args!("{} {time}", self.shard), result);
    }
}

impl Report {
    fn segment(&self) -> SegmentId {
        match self {
            Self::Flush(report) => report.segment,
            Self::Deletes(report) => report.segment,
        }
    }

    async fn send(&self, meta: Meta) -> Result<()> {
        match self.clone() {
            Self::Flush(report) => meta.report_flush(report).await,
            Self::Deletes(report) => meta.report_deletes(report).await,
        }
    }
}
