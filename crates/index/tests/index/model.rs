//! Random histories, against a plain model.

use std::collections::{BTreeMap, BTreeSet};

use segmeta_index::{IndexEditor, IndexMeta};
use segmeta_model::{Attempt, BuildId, FieldId, IndexId, IndexState, SegmentId};
use segmeta_store::Result;
use segmeta_testkit::{Site, on_each_backend};

use crate::{COLLECTION, Rig, build, definition, finish, ids};

on_each_backend!(random_histories_match_a_model);

#[derive(Clone, Copy, Debug)]
enum Step {
    Create(i64),
    Drop(i64),
    RemoveDefinition(i64),
    Add { id: i64, segment: i64, index: i64 },
    End(i64, IndexState),
    Cancel(i64),
    Remove(i64),
}

impl Step {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let (id, segment, index) = (rng.i64(1..9), rng.i64(1..4), rng.i64(1..4));
        match rng.u8(..16) {
            0..=2 => Self::Create(index),
            3 => Self::Drop(index),
            4 => Self::RemoveDefinition(index),
            5..=9 => Self::Add { id, segment, index },
            10 | 11 => Self::End(id, IndexState::Finished),
            12 => Self::End(id, IndexState::Failed),
            13 => Self::Cancel(id),
            _ => Self::Remove(id),
        }
    }

    fn run(self, tx: &mut IndexEditor<'_>) -> Result<()> {
        match self {
            Self::Create(index) => tx.add_definition(definition(index)).map(drop),
            Self::Drop(index) => tx.drop_definition(IndexId(index)),
            Self::RemoveDefinition(index) => tx.remove_definition(IndexId(index)),
            Self::Add { id, segment, index } => tx.add_build(build(id, segment, index)),
            Self::End(id, IndexState::Finished) => finish(tx, id, id as u64),
            Self::End(id, _) => tx.job(BuildId(id)).fail(Attempt(0), "lost"),
            Self::Cancel(id) => tx.cancel_build(BuildId(id)),
            Self::Remove(id) => tx.remove_build(BuildId(id)),
        }
    }
}

struct Job {
    segment: i64,
    index: i64,
    state: IndexState,
    is_cancelled: bool,
}

#[derive(Default)]
struct Model {
    is_live: BTreeMap<i64, bool>,
    jobs: BTreeMap<i64, Job>,
}

impl Model {
    /// Takes the step, and says whether it is allowed.
    fn take(&mut self, step: Step) -> bool {
        match step {
            Step::Create(index) => return *self.is_live.entry(index).or_insert(true),
            Step::Drop(index) => {
                return self.is_live.get_mut(&index).map(|live| *live = false).is_some();
            }
            Step::RemoveDefinition(index) => _ = self.is_live.remove(&index),
            Step::Add { id, segment, index } => {
                let is_twin = |job: &Job| (job.segment, job.index) == (segment, index);
                if let Some(old) = self.jobs.get(&id) {
                    return is_twin(old);
                }
                let rivals = self.such(|job| {
                    is_twin(job) && !job.is_cancelled && job.state != IndexState::Failed
                });
                if self.is_live.get(&index) != Some(&true) || !rivals.is_empty() {
                    return false;
                }
                let state = IndexState::Unissued;
                self.jobs.insert(id, Job { segment, index, state, is_cancelled: false });
            }
            Step::End(id, state) => match self.jobs.get_mut(&id) {
                Some(job) if [IndexState::Unissued, state].contains(&job.state) => {
                    job.state = state
                }
                _ => return false,
            },
            Step::Cancel(id) => {
                return self.jobs.get_mut(&id).map(|job| job.is_cancelled = true).is_some();
            }
            Step::Remove(id) => _ = self.jobs.remove(&id),
        }
        true
    }

    fn such(&self, keep: impl Fn(&Job) -> bool) -> BTreeSet<i64> {
        self.jobs.iter().filter(|(_, job)| keep(job)).map(|(id, _)| *id).collect()
    }

    fn assert_matches(&self, meta: &IndexMeta) {
        let live = meta.live_definitions(COLLECTION).map(|found| (found, true));
        let all = live.chain(meta.dropped_definitions(COLLECTION).map(|found| (found, false)));
        let is_live = all.map(|(found, is_live)| (found.index_info.index_id.0, is_live));
        assert_eq!(is_live.collect::<BTreeMap<_, _>>(), self.is_live);

        assert_eq!(ids(meta.builds_by_collection(COLLECTION)), self.such(|_| true));
        for &state in IndexState::ALL {
            let expected = self.such(|job| job.state == state && !job.is_cancelled);
            assert_eq!(meta.count_builds_by_state(COLLECTION, state), expected.len());
            assert_eq!(ids(meta.builds_by_state(state)), expected);
        }
        let unfinished = self.such(|job| !job.state.has_ended() && !job.is_cancelled);
        assert_eq!(ids(meta.unfinished_builds(COLLECTION)), unfinished);
        let size: i64 = self.such(|job| job.state == IndexState::Finished).iter().sum();
        assert_eq!([meta.collection_file_size(COLLECTION), meta.file_size()], [size as u64; 2]);

        for (segment, index) in (1..4).flat_map(|segment| (1..4).map(move |index| (segment, index)))
        {
            let (id, field) = (SegmentId(segment), FieldId(100 + index));
            assert_eq!(ids(meta.builds_by_segment(id)), self.such(|job| job.segment == segment));
            assert_eq!(
                ids(meta.builds_by_index(IndexId(index))),
                self.such(|job| job.index == index)
            );
            let finished = self.such(|job| {
                (job.segment, job.index, job.state) == (segment, index, IndexState::Finished)
                    && !job.is_cancelled
            });
            let is_indexed = self.is_live.get(&index) == Some(&true) && !finished.is_empty();
            assert_eq!(meta.is_indexed(COLLECTION, id, &[field]), is_indexed);
        }
    }
}

async fn random_histories_match_a_model(site: Site) {
    let (mut rig, mut model) = (Rig::open(&site).await, Model::default());
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..100 {
            let step = Step::random(&mut rng);
            let result = rig.commit_through_faults(|tx| step.run(tx)).await;
            assert_eq!(result.is_ok(), model.take(step), "seed {seed}, {step:?}: {result:?}");
            model.assert_matches(&rig.state());
        }
        rig = rig.reopen().await;
    }
}
