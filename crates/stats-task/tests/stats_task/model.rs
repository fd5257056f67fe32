//! Random histories, against a plain model.

use std::collections::BTreeMap;

use segmeta_model::{Attempt, CollectionId, JobState, SegmentId, StatsSubJob, StatsTask, TaskId};
use segmeta_store::MetaStore;
use segmeta_testkit::{Site, on_each_backend};

use crate::{Rig, SORT, ids, task};

on_each_backend!(random_histories_match_a_model);

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mut model: BTreeMap<i64, StatsTask> = BTreeMap::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..60 {
            let (number, segment) = (rng.i64(1..7), rng.i64(1..4));
            let id = TaskId(number);
            let (result, is_allowed) = match rng.u8(..5) {
                0 | 1 => {
                    let new = task(number, segment, StatsSubJob(rng.i32(1..3)));
                    let twin = model.values().find(|old| {
                        (old.segment_id, old.sub_job_type) == (new.segment_id, new.sub_job_type)
                    });
                    let is_allowed =
                        twin.map_or(!model.contains_key(&number), |twin| twin.task_id == id);
                    if is_allowed {
                        let stored = StatsTask { state: JobState::Init, ..new.clone() };
                        model.entry(number).or_insert(stored);
                    }
                    (rig.commit_through_faults(|tx| tx.add(new.clone())).await, is_allowed)
                }
                2 => {
                    model.remove(&number);
                    (rig.commit_through_faults(|tx| tx.remove(id)).await, true)
                }
                3 => (
                    rig.commit_through_faults(|tx| tx.set_recyclable(id)).await,
                    model.get_mut(&number).map(|task| task.can_recycle = true).is_some(),
                ),
                _ => (
                    rig.commit_through_faults(|tx| tx.job(id).finish(Attempt(0), ())).await,
                    model.get_mut(&number).map(|task| task.state = JobState::Finished).is_some(),
                ),
            };
            assert_eq!(result.is_ok(), is_allowed, "seed {seed}: {result:?}");

            let (state, segment) = (rig.state(), SegmentId(segment));
            let such = |keep: &dyn Fn(&StatsTask) -> bool| ids(model.values().filter(|t| keep(t)));
            let waits = |task: &StatsTask| task.state == JobState::Init;
            let stored = state.iter().map(|task| (task.task_id.0, task.clone()));
            assert_eq!(stored.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
            assert_eq!(ids(state.by_segment(segment)), such(&|t| t.segment_id == segment));
            assert_eq!(ids(state.by_state(JobState::Init)), such(&waits));
            assert_eq!(ids(state.unfinished()), such(&waits));
            assert_eq!(ids(state.recyclable()), such(&|t| t.can_recycle && !waits(t)));
            assert_eq!(ids(state.by_collection(CollectionId(1))), such(&|t| t.segment_id.0 == 2));
            let sorts = such(&|t| t.segment_id == segment && t.sub_job_type == SORT && waits(t));
            assert_eq!(state.holds(segment), !sorts.is_empty());
        }
        rig = rig.reopen().await;
    }
}
