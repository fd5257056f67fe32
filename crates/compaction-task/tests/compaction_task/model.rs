//! Random histories, against a plain model.

use std::collections::BTreeMap;

use segmeta_model::{CompactionTaskState as State, CompactionType as Type, PlanId, SegmentId};
use segmeta_store::MetaStore;
use segmeta_testkit::{Site, on_each_backend};

use crate::{Rig, plans, task};

on_each_backend!(random_histories_match_a_model);

fn successors(kind: Type, state: State) -> Vec<State> {
    let onward: &[State] = match (state, kind) {
        (State::Cleaned, _) => return vec![state],
        _ if state.has_ended() => return vec![state, State::Cleaned],
        (State::Pipelining, Type::Clustering) => &[State::Executing, State::Analyzing],
        (State::Pipelining, Type::LevelZero) => &[State::Executing, State::MetaSaved],
        (State::Pipelining, _) => &[State::Executing],
        (State::Analyzing, _) => &[State::Executing, State::Pipelining],
        (State::Executing, _) => &[State::MetaSaved, State::Pipelining],
        (State::MetaSaved, Type::Clustering) => &[State::Statistic, State::Indexing],
        (State::Statistic, _) => &[State::Indexing],
        _ => &[State::Completed],
    };
    [onward, &[state, State::Failed, State::Timeout]].concat()
}

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mut model: BTreeMap<i64, (State, i64)> = BTreeMap::new();
    let readers = |model: &BTreeMap<i64, (State, i64)>, segment| -> Vec<i64> {
        let reading = model.iter().filter(|(_, task)| !task.0.has_ended() && task.1 == segment);
        reading.map(|(&plan, _)| plan).collect()
    };
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..150 {
            let number = rng.i64(1..7);
            let kind = [Type::Mix, Type::LevelZero, Type::Clustering][number as usize % 3];
            let (plan, old) = (PlanId(number), model.get(&number).copied());
            let (result, new) = match rng.u8(..10) {
                0 => (rig.commit_through_faults(|tx| tx.remove(plan)).await, Some(None)),
                1..4 => {
                    let input = rng.i64(1..6);
                    let fits = old.map_or(readers(&model, input).is_empty(), |old| old.1 == input);
                    (
                        rig.commit_through_faults(|tx| tx.add(task(number, kind, &[input]))).await,
                        fits.then_some(old.or(Some((State::Pipelining, input)))),
                    )
                }
                _ => {
                    let legal = old.map(|old| successors(kind, old.0)).unwrap_or_default();
                    // Without this bias, few tasks would reach the late states.
                    let onward = legal.first().filter(|_| rng.bool());
                    let state = *onward.or(rng.choice(State::ALL)).unwrap();
                    (
                        rig.commit_through_faults(|tx| tx.set_state(plan, state)).await,
                        legal.contains(&state).then(|| old.map(|(_, input)| (state, input))),
                    )
                }
            };
            assert_eq!(result.is_ok(), new.is_some(), "seed {seed}: {result:?}");
            match new {
                Some(Some(task)) => drop(model.insert(number, task)),
                Some(None) => drop(model.remove(&number)),
                None => {}
            }
            let meta = rig.state();
            let by_state = State::ALL.iter().flat_map(|&state| {
                meta.by_state(state)
                    .map(move |task| (task.plan_id.0, (state, task.input_segments[0].0)))
            });
            assert_eq!(by_state.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
            for segment in 1..6 {
                let expected = readers(&model, segment);
                assert_eq!(plans(meta.by_input(SegmentId(segment))), expected, "seed {seed}");
                assert_eq!(meta.holds(SegmentId(segment)), !expected.is_empty(), "seed {seed}");
            }
        }
        rig = rig.reopen().await;
    }
}
