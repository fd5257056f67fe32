//! Random histories, against a plain model.

use std::collections::BTreeSet;

use segmeta_model::PlanId;
use segmeta_testkit::{Site, on_each_backend};

use crate::{Rig, group, info, versions};

on_each_backend!(random_histories_match_a_model);

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mut model = [1, 10].map(|collection| (group(collection), BTreeSet::new(), 0));
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..80 {
            let (group, stored, current) = &mut model[rng.usize(..2)];
            let version = rng.i64(8..13);
            match rng.u8(..12) {
                0..4 => {
                    rig.commit_through_faults(|tx| tx.add(info(group, version))).await.unwrap();
                    stored.insert(version);
                }
                4..8 => {
                    let result = rig
                        .commit_through_faults(|tx| tx.set_current(group, PlanId(version)))
                        .await;
                    assert_eq!(result.is_ok(), stored.contains(&version), "seed {seed}");
                    *current = result.map_or(*current, |()| version);
                }
                8..11 => {
                    rig.commit_through_faults(|tx| tx.remove(group, PlanId(version)))
                        .await
                        .unwrap();
                    stored.remove(&version);
                    if *current == version {
                        *current = stored.range(..version).next_back().copied().unwrap_or(0);
                    }
                }
                _ => {
                    rig.commit_through_faults(|tx| tx.remove_group(group)).await.unwrap();
                    (*stored, *current) = (BTreeSet::new(), 0);
                }
            }
            let state = rig.state();
            assert_eq!(state.dangling().count(), 0, "seed {seed}");
            for (group, stored, current) in &model {
                assert!(versions(&state, group).iter().eq(stored), "seed {seed}");
                assert_eq!(
                    state.current_version(group),
                    (*current > 0).then_some(PlanId(*current)),
                    "seed {seed}"
                );
                assert_eq!(state.by_collection(group.collection).count(), stored.len());
                let listed = (!stored.is_empty()).then_some(group);
                assert!(state.groups_by_collection(group.collection).eq(listed), "seed {seed}");
                assert!(state.groups_by_channel(&group.channel).eq(listed), "seed {seed}");
            }
        }
        rig = rig.reopen().await;
    }
}
