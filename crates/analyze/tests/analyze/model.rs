//! Random histories, against a plain model.

use std::collections::BTreeMap;

use segmeta_model::{Attempt, CollectionId, JobState, TaskId};
use segmeta_testkit::{Site, on_each_backend};

use crate::{Rig, task};

on_each_backend!(random_histories_match_a_model);

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mut model: BTreeMap<i64, (JobState, i64)> = BTreeMap::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..60 {
            let (number, given) = (rng.i64(1..6), rng.i64(0..2));
            let (id, old) = (TaskId(number), model.get(&number).copied());
            let running = old.filter(|(state, _)| !state.has_ended());
            let (result, new) = match rng.u8(..4) {
                0 => (
                    rig.commit_through_faults(|tx| tx.add(task(number))).await,
                    Some(old.or(Some((JobState::Init, 0)))),
                ),
                1 => (rig.commit_through_faults(|tx| tx.remove(id)).await, Some(None)),
                2 => (
                    rig.commit_through_faults(|tx| tx.job(id).next_attempt().map(drop)).await,
                    running.map(|(_, attempt)| Some((JobState::Init, attempt + 1))),
                ),
                _ => (
                    rig.commit_through_faults(|tx| {
                        tx.job(id).finish(Attempt(given), String::new())
                    })
                    .await,
                    old.filter(|(_, attempt)| *attempt == given)
                        .map(|_| Some((JobState::Finished, given))),
                ),
            };
            assert_eq!(result.is_ok(), new.is_some(), "seed {seed}: {result:?}");
            match new {
                Some(Some(job)) => drop(model.insert(number, job)),
                Some(None) => drop(model.remove(&number)),
                None => {}
            }
            let state = rig.state();
            let by_state = JobState::ALL.iter().flat_map(|&wanted| {
                state.by_state(wanted).map(move |task| (task.task_id.0, (wanted, task.version.0)))
            });
            assert_eq!(by_state.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
            let unfinished = model.values().filter(|(state, _)| !state.has_ended());
            assert_eq!(state.unfinished().count(), unfinished.count(), "seed {seed}");
            assert_eq!(
                state.by_collection(CollectionId(2)).count(),
                model.keys().filter(|id| *id % 2 == 1).count()
            );
        }
        rig = rig.reopen().await;
    }
}
