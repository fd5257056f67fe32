//! Random histories, against a plain model.

use std::collections::BTreeMap;

use segmeta_testkit::{Site, on_each_backend};

use crate::{Rig, at, shard};

on_each_backend!(random_histories_match_a_model);

async fn random_histories_match_a_model(site: Site) {
    const DROPPED: (bool, Option<u64>) = (false, Some(u64::MAX));
    let mut rig = Rig::open(&site).await;
    // Whether each channel is live, and its stored time.
    let mut model: BTreeMap<i64, (bool, Option<u64>)> = BTreeMap::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..60 {
            let (id, first, second) = (rng.i64(1..5), rng.u64(1..50), rng.u64(1..50));
            let (channel, step) = (shard(id), rng.u8(..6));
            rig.commit_through_faults(|tx| match step {
                0 => tx.add(&channel),
                1 => tx.drop_channel(&channel),
                2 => tx.remove(&channel),
                3 => tx.advance_checkpoint(at(id, first)).map(drop),
                _ => tx.advance_checkpoints([at(id, first), at(id, second)]).map(drop),
            })
            .await
            .unwrap();
            let entry = model.entry(id).or_default();
            match step {
                0 => entry.0 = *entry != DROPPED,
                1 => *entry = DROPPED,
                2 => drop(model.remove(&id)),
                3 => entry.1 = entry.1.max(Some(first)),
                _ => entry.1 = entry.1.max(Some(first.max(second))),
            }

            let state = rig.state();
            let seen = state.iter().map(|status| {
                let time = status.checkpoint().map(|position| position.timestamp.0);
                let time = time.or(status.is_dropped().then_some(u64::MAX));
                (status.name().parts().unwrap().1.0, (status.is_live(), time))
            });
            assert_eq!(seen.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
        }
        rig = rig.reopen().await;
    }
}
