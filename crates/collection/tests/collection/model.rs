//! Random histories, against a plain model.

use std::collections::BTreeMap;

use segmeta_collection::Collection;
use segmeta_model::{CollectionId, PartitionId};
use segmeta_testkit::{Site, on_each_backend};

use crate::{Rig, new};

on_each_backend!(random_histories_match_a_model);

/// Whether each collection is live, and the same for its added partitions.
type Model = BTreeMap<i64, (bool, BTreeMap<i64, bool>)>;

/// Ids of the same parity compete for one name.
fn name(id: i64) -> &'static str {
    if id % 2 == 0 { "even" } else { "odd" }
}

/// Takes one step, or returns `None` if it must be refused.
fn predict(model: &mut Model, step: u8, id: i64, partition: i64) -> Option<()> {
    match step {
        0 | 1 if !model.contains_key(&id) => {
            let is_taken = model.iter().any(|(other, (live, _))| *live && name(*other) == name(id));
            (!is_taken).then(|| drop(model.insert(id, (true, BTreeMap::new()))))
        }
        0 | 1 => Some(()),
        2 => model.get_mut(&id).map(|(live, _)| *live = false),
        3 => model.get(&id).is_none_or(|(live, _)| !live).then(|| drop(model.remove(&id))),
        4 | 5 => {
            let (live, partitions) = model.get_mut(&id)?;
            let is_taken =
                partitions.iter().any(|(other, live)| *live && name(*other) == name(partition));
            (partitions.contains_key(&partition) || (*live && !is_taken)).then(|| {
                partitions.entry(partition).or_insert(true);
            })
        }
        6 => model.get_mut(&id)?.1.get_mut(&partition).map(|live| *live = false),
        _ => model.get_mut(&id).map_or(Some(()), |(_, partitions)| {
            (partitions.get(&partition) != Some(&true)).then(|| {
                partitions.remove(&partition);
            })
        }),
    }
}

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mut model = Model::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..80 {
            let (step, number, part) = (rng.u8(..8), rng.i64(1..5), rng.i64(1..4));
            let (id, partition) = (CollectionId(number), PartitionId(part));
            let result = rig
                .commit_through_faults(|tx| match step {
                    0 | 1 => tx.add(new(number, name(number))),
                    2 => tx.drop_collection(id),
                    3 => tx.remove(id),
                    4 | 5 => tx.add_partition(id, partition, name(part)),
                    6 => tx.drop_partition(id, partition),
                    _ => tx.remove_partition(id, partition),
                })
                .await;
            let accepted = predict(&mut model, step, number, part).is_some();
            assert_eq!(result.is_ok(), accepted, "seed {seed}, step {step}: {result:?}");

            let state = rig.state();
            let describe = |collection: &Collection| {
                let added = (1..4).filter_map(|part| collection.partition(PartitionId(part)));
                let added = added.map(|info| {
                    let by_name = collection.partition_by_name(&info.partition_name);
                    (info.partition_id.0, by_name == Some(info))
                });
                let is_live = state.by_name("default", collection.name()) == Some(collection);
                (collection.id().0, (is_live, added.collect()))
            };
            assert_eq!(state.iter().map(describe).collect::<Model>(), model, "seed {seed}");
            assert_eq!(state.live().count(), model.values().filter(|(live, _)| *live).count());
            assert_eq!(state.remnants().count(), 0);
        }
        rig = rig.reopen().await;
    }
}
