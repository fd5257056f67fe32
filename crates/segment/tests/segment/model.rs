//! Random histories with random store faults, against a plain map.

use std::collections::{BTreeMap, BTreeSet};

use segmeta_store::Change;

use crate::support::*;

on_each_backend!(random_histories_match_a_model);

const IDS: i64 = 14;
const STATES: [SegmentState; 6] = [IMPORTING, GROWING, SEALED, FLUSHING, FLUSHED, DROPPED];

#[derive(Clone)]
struct Entry {
    state: SegmentState,
    is_importing: bool,
    parents: Vec<SegmentId>,
    /// Each has three files of 100 bytes, for ten rows.
    inserts: BTreeSet<i64>,
    /// Each is one file of 100 bytes, with two deletes.
    deletes: BTreeSet<i64>,
}

type Model = BTreeMap<i64, Entry>;

/// The owners and the level follow from the id, so parents are `IDS / 2` apart or missing.
fn blank(id: i64) -> SegmentInfo {
    let slot = id % (IDS / 2);
    let channel = format!("shard-{}", slot % 4);
    let info = SegmentInfo::growing(
        SegmentId(id),
        CollectionId(1 + slot % 2),
        PartitionId(1 + slot % 3),
        channel,
    );
    SegmentInfo { level: if slot == 0 { L0 } else { L1 }, ..info }
}

fn is_legal(from: SegmentState, to: SegmentState) -> bool {
    let rank = |state| STATES.iter().position(|it| *it == state);
    from == to || rank(to) > if from == IMPORTING { rank(FLUSHING) } else { rank(from) }
}

async fn random_histories_match_a_model(site: Site) {
    let (mut rig, mut model) = (Rig::open(&site).await, Model::new());
    for seed in 0..5 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.15);
        for _ in 0..100 {
            let before = SegmentMeta::clone(&rig.state());
            step(&rig, &mut model, &mut rng).await;
            compare_changes(&before, &rig.state());
            compare(&rig.state(), &model);
        }
        rig = rig.reopen().await;
    }
}

async fn step(rig: &Rig, model: &mut Model, rng: &mut fastrand::Rng) {
    let (number, log, state) = (rng.i64(1..=IDS), rng.i64(1..4), STATES[rng.usize(..6)]);
    let (id, new) = (SegmentId(number), blank(number));
    let old = model.get(&number).cloned();
    let takes = |is_known: fn(&Entry, i64) -> bool| {
        old.clone().filter(|old| old.state != DROPPED || is_known(old, log))
    };
    let (result, expected) = match rng.u8(..12) {
        0..4 => {
            let (parents, is_importing) =
                (vec![SegmentId(number + IDS / 2), UNKNOWN], state == IMPORTING);
            let info = SegmentInfo { state, is_importing, compaction_from: parents.clone(), ..new };
            let entry =
                Entry { state, is_importing, parents, inserts: [].into(), deletes: [].into() };
            (rig.commit_through_faults(|tx| tx.add(info.clone())).await, Some(old.unwrap_or(entry)))
        }
        4 | 5 => (
            rig.commit_through_faults(|tx| tx.set_state(id, state)).await,
            old.filter(|old| is_legal(old.state, state)).map(|old| Entry { state, ..old }),
        ),
        6 | 7 => (
            rig.commit_through_faults(|tx| tx.add_logs(id, inserts(log, 10))).await,
            takes(|old, log| old.inserts.contains(&log))
                .filter(|_| new.level != L0)
                .map(|old| Entry { inserts: &old.inserts | &[log].into(), ..old }),
        ),
        8 => (
            rig.commit_through_faults(|tx| tx.add_logs(id, deletes(log, 2))).await,
            takes(|old, log| old.deletes.contains(&log))
                .map(|old| Entry { deletes: &old.deletes | &[log].into(), ..old }),
        ),
        9 if log == 1 => {
            let filter = Filter::new().channel(new.insert_channel.clone());
            rig.commit_through_faults(|tx| tx.drop_where(filter.clone()).map(drop)).await.unwrap();
            let on_channel =
                model.iter_mut().filter(|(id, _)| blank(**id).insert_channel == new.insert_channel);
            return on_channel.for_each(|(_, entry)| entry.state = DROPPED);
        }
        9 => (
            rig.commit_through_faults(|tx| tx.update(id, |info| info.is_importing = false)).await,
            old.map(|old| Entry { is_importing: false, ..old }),
        ),
        _ => {
            rig.commit_through_faults(|tx| tx.remove(id)).await.unwrap();
            model.remove(&number);
            return;
        }
    };
    assert_eq!(result.is_ok(), expected.is_some(), "{result:?}");
    model.extend(expected.map(|entry| (number, entry)));
}

fn compare_changes(before: &SegmentMeta, after: &SegmentMeta) {
    let change = |id| match (before.get(id), after.get(id)) {
        (old, new) if old == new => None,
        (Some(before), Some(after)) => Some(Change::Updated { before, after }),
        (old, new) => old.map(Change::Removed).or(new.map(Change::Added)),
    };
    let expected = Vec::from_iter((1..=IDS).map(SegmentId).filter_map(change).map(Change::cloned));
    let told = after.changes_since(before);
    assert!(
        told.len() == expected.len() && expected.iter().all(|it| told.contains(it)),
        "{told:?}"
    );
}

fn compare(state: &SegmentMeta, model: &Model) {
    let pick = |test: &dyn Fn(&SegmentInfo, &Entry) -> bool| -> Vec<i64> {
        model.iter().filter(|(id, entry)| test(&blank(**id), entry)).map(|(id, _)| *id).collect()
    };
    let healthy = |test: &dyn Fn(&SegmentInfo) -> bool| {
        pick(&|info, entry| entry.state != DROPPED && test(info))
    };
    let usage = |ids: &[i64]| {
        let mut usage = Usage::default();
        for id in ids {
            let entry = &model[id];
            let (inserts, deletes) = (entry.inserts.len() as i64, entry.deletes.len() as i64);
            usage.segments += 1;
            usage.rows += 10 * inserts;
            if !entry.is_importing {
                usage.size += 300 * inserts + 100 * deletes;
                usage.level_zero_deletes += if blank(*id).level == L0 { 2 * deletes } else { 0 };
            }
        }
        usage
    };

    assert_eq!((ids(state.iter()), state.len()), (pick(&|_, _| true), model.len()));
    assert_eq!(ids(state.dropped().iter()), pick(&|_, entry| entry.state == DROPPED));
    assert_eq!(state.usage(), usage(&healthy(&|_| true)));
    let maps = (
        state.usage_by_collection().map(|it| it.1.segments).sum(),
        state.usage_by_partition().map(|it| it.2.segments).sum(),
    );
    assert_eq!(maps, (state.usage().segments, state.usage().segments));
    for wanted in STATES {
        let expected = pick(&|_, entry| entry.state == wanted);
        assert_eq!(
            (state.count_by_state(wanted), ids(state.by_state(wanted))),
            (expected.len(), expected)
        );
    }
    for parent in (1..2 * IDS).map(SegmentId).chain([UNKNOWN]) {
        assert_eq!(ids(state.children(parent)), pick(&|_, entry| entry.parents.contains(&parent)));
    }
    for SegmentInfo {
        collection_id: collection,
        partition_id: partition,
        insert_channel: channel,
        ..
    } in (0..IDS / 2).map(blank)
    {
        let members = healthy(&|info| info.collection_id == collection);
        assert_eq!(ids(state.by_collection(collection)), members);
        assert_eq!(state.collection_usage(collection), usage(&members));
        assert_eq!(
            state.is_collected(collection, PartitionId::ALL),
            pick(&|info, _| info.collection_id == collection).is_empty()
        );

        let in_partition =
            |info: &SegmentInfo| (info.collection_id, info.partition_id) == (collection, partition);
        assert_eq!(
            ids(state.healthy().by_partition(collection, partition)),
            healthy(&in_partition)
        );
        assert_eq!(state.partition_usage(collection, partition), usage(&healthy(&in_partition)));
        assert_eq!(
            state.is_collected(collection, partition),
            pick(&|info, _| in_partition(info)).is_empty()
        );

        assert_eq!(
            ids(state.by_channel(&channel)),
            healthy(&|info| info.insert_channel == channel)
        );
        let members = healthy(&|info| in_partition(info) && info.insert_channel == channel);
        let group = state.healthy().group(&channel, partition);
        assert_eq!(
            group.map(|group| ids(group.iter())),
            Some(members.clone()).filter(|it| !it.is_empty())
        );
        let open: Vec<_> = members.into_iter().filter(|id| model[id].state != FLUSHED).collect();
        assert_eq!(ids(group.into_iter().flat_map(Group::open)), open);
    }
}
