//! Calls that stay in memory, on one thread. Each takes its own snapshot or lock.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use segmeta_model::{
    Channel, CollectionId, PartitionId, SegmentInfo, SegmentLevel, SegmentState, Timestamp,
};
use segmeta_segment::{Allocation, Allocations, Segment, SegmentMeta, Usage};
use segmeta_store::Handle;

use crate::data::{Data, rng};
use crate::pair::{Pair, agree};
use crate::report::{Measurement, Unit, repeat};
use crate::stage::Stage;

const REPEATS: usize = 5;

pub(crate) fn get(stage: &mut Stage) -> Result<Vec<Measurement>> {
    let Pair { ours, baseline, data, .. } = stage.pair()?;
    let mut rng = rng(0);
    let ids: Vec<_> = (0..500_000).map(|_| data.id(rng.usize(..data.segments))).collect();
    race(
        &ids,
        |&id| ours.snapshot().get(id).map_or(0, Segment::rows),
        |&id| baseline.rows(id).unwrap_or(0),
    )
}

pub(crate) fn select_collection(stage: &mut Stage) -> Result<Vec<Measurement>> {
    let Pair { ours, baseline, data, .. } = stage.pair()?;
    race(
        &random_collections(*data),
        |&collection| collection_rows(ours, collection),
        |&collection| baseline.collection_rows(collection),
    )
}

pub(crate) fn group_channel_partition(stage: &mut Stage) -> Result<Vec<Measurement>> {
    let Pair { ours, baseline, data, .. } = stage.pair()?;
    let is_candidate = |state, level, is_hidden: bool| {
        state == SegmentState::Flushed && level != SegmentLevel::L0 && !is_hidden
    };
    let digest = |channel: &Channel, partition: PartitionId, rows: i64| {
        (partition.0 ^ rows).wrapping_mul(channel.len() as i64)
    };
    race(
        &random_collections(*data),
        |&collection| {
            ours.snapshot().by_channel_and_partition(collection).fold(0, |answer, group| {
                let candidates = group.iter().filter(|segment| {
                    let is_hidden = segment.is_importing() || segment.is_invisible();
                    is_candidate(segment.state(), segment.level(), is_hidden)
                });
                let rows = candidates.map(Segment::rows).sum();
                digest(group.channel, group.partition, rows).wrapping_add(answer)
            })
        },
        |&collection| {
            let mut answer = 0;
            let filter = |info: &SegmentInfo| {
                is_candidate(info.state, info.level, info.is_importing || info.is_invisible)
            };
            baseline.visit_groups(collection, filter, |channel, partition, members| {
                let rows = members.iter().map(|record| record.info.num_of_rows).sum();
                answer = digest(channel, partition, rows).wrapping_add(answer);
            });
            answer
        },
    )
}

pub(crate) fn quota(stage: &mut Stage) -> Result<Vec<Measurement>> {
    let Pair { ours, baseline, data, .. } = stage.pair()?;
    let digest = |collection: CollectionId, partition: PartitionId, usage: &Usage| {
        let totals = usage.segments + usage.rows + usage.size + usage.level_zero_deletes;
        (collection.0 + partition.0) ^ totals
    };
    race(
        &vec![(); 3_000_000 / data.segments],
        |()| {
            let snapshot = ours.snapshot();
            let collections = snapshot
                .usage_by_collection()
                .map(|(collection, usage)| (collection, PartitionId::ALL, usage));
            collections
                .chain(snapshot.usage_by_partition())
                .fold(0, |answer, (c, p, usage)| digest(c, p, usage).wrapping_add(answer))
        },
        |()| {
            let mut answer = 0;
            baseline.visit_usage(|c, p, usage| answer = digest(c, p, usage).wrapping_add(answer));
            answer
        },
    )
}

/// One call of ours for 1,000 segments, against one lock for each.
pub(crate) fn set_allocations(stage: &mut Stage) -> Result<Vec<Measurement>> {
    let pair @ Pair { ours, baseline, .. } = stage.pair()?;
    pair.with_growing(1_000, |growing| {
        let ids: Vec<_> = growing.iter().map(|info| info.id).collect();
        let mut rng = rng(0);
        let mut allocate = |segment, call: u64| Allocation {
            segment,
            rows: rng.i64(1..5_000),
            expires: Timestamp::from_millis(1_760_000_000_000 + call),
        };
        let calls: Vec<Vec<_>> =
            (0..200).map(|call| ids.iter().map(|&id| allocate(id, call)).collect()).collect();
        let measured = race(
            &calls,
            |allocations| ours.set_allocations(&ids, allocations).is_ok().into(),
            |allocations| {
                allocations.chunks(1).for_each(|one| baseline.set_allocations(one[0].segment, one));
                1
            },
        )?;
        for &id in &ids {
            let held = ours.activity(id).map(|activity| activity.allocations);
            agree(held, baseline.allocations(id))?;
        }
        Ok(measured)
    })
}

/// The rows of a collection's healthy segments, added up one by one.
pub(super) fn collection_rows(ours: &Handle<SegmentMeta>, collection: CollectionId) -> i64 {
    ours.snapshot().by_collection(collection).map(Segment::rows).sum()
}

pub(super) fn random_collections(data: Data) -> Vec<CollectionId> {
    let mut rng = rng(0);
    (0..20_000).map(|_| data.collection(rng.usize(..data.collections()))).collect()
}

/// The time of one call on each side. Both get the same inputs and must give the same answers.
fn race<T>(
    inputs: &[T],
    ours: impl Fn(&T) -> i64,
    baseline: impl Fn(&T) -> i64,
) -> Result<Vec<Measurement>> {
    repeat(Unit::Nanos, REPEATS, || {
        let (ours, baseline) = (time(inputs, &ours), time(inputs, &baseline));
        agree(ours.1, baseline.1)?;
        Ok([ours.0, baseline.0])
    })
}

fn time<T>(inputs: &[T], call: impl Fn(&T) -> i64) -> (f64, i64) {
    let start = Instant::now();
    let answer = inputs.iter().map(|input| call(black_box(input))).fold(0, i64::wrapping_add);
    (start.elapsed().as_nanos() as f64 / inputs.len() as f64, answer)
}
