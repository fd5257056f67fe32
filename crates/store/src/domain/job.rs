//! The life cycle that index builds, analyze tasks and stats tasks share.

use std::cmp::Ordering;
use std::marker::PhantomData;

use segmeta_model::{Attempt, JobState, NodeId, UnixNanos};

use crate::{Edit, Error, MetaStore, Result, Schema, Table};

/// A table whose rows are jobs for workers.
pub trait JobSchema: Schema {
    /// What a worker reports when it succeeds.
    type Output;

    /// The fields of `row` that make it a job.
    fn life(row: &mut Self::Row) -> Life<'_>;

    /// Writes a worker's output into `row`.
    fn record_output(row: &mut Self::Row, output: Self::Output);

    /// Notes in `row` when it finished or failed.
    fn record_end(_row: &mut Self::Row, _now: UnixNanos) {}

    /// Whether `row` may no longer be handed to a worker.
    fn is_cancelled(_row: &Self::Row) -> bool {
        false
    }
}

/// The fields that every job has.
#[derive(Debug)]
pub struct Life<'a> {
    /// The number of a [`JobState`].
    pub state: &'a mut i32,
    /// Its latest attempt.
    pub attempt: &'a mut Attempt,
    /// Its worker.
    pub node: &'a mut NodeId,
    /// Why it failed.
    pub fail_reason: &'a mut String,
}

/// Moves one job along: `Init`, `InProgress`, then `Finished` or `Failed`, which are final.
///
/// Each hand-out starts with [`next_attempt`](Self::next_attempt). The other calls name that
/// attempt, so a replaced worker's answer fails with [`Error::StaleAttempt`], and repeating one of
/// them changes nothing. A job may also end without having been handed out.
pub struct JobEdit<'e, 'a, D: MetaStore, S: JobSchema> {
    edit: &'e mut Edit<'a, D>,
    id: S::Id,
    schema: PhantomData<S>,
}

impl<'a, D: MetaStore> Edit<'a, D> {
    /// The life cycle of the job with this id.
    pub fn job<S: JobSchema>(&mut self, id: S::Id) -> JobEdit<'_, 'a, D, S> {
        JobEdit { edit: self, id, schema: PhantomData }
    }
}

impl<D: MetaStore + AsRef<Table<S>>, S: JobSchema> JobEdit<'_, '_, D, S> {
    /// Disowns any earlier worker, puts the job back to `Init`, and returns its new attempt.
    pub fn next_attempt(&mut self) -> Result<Attempt> {
        let id = &self.id;
        self.edit.update_row::<S, _>(id, |row| {
            enter::<S>(id, row, JobState::Init)?;
            let attempt = S::life(row).attempt;
            let next = attempt.0.checked_add(1);
            *attempt =
                Attempt(next.ok_or_else(|| S::record(id).conflict("it has no attempts left"))?);
            Ok(*attempt)
        })
    }

    /// Records that `node` is working on `attempt`.
    pub fn assign(&mut self, attempt: Attempt, node: NodeId) -> Result<()> {
        let id = self.id.clone();
        if node.0 <= 0 {
            return Err(S::record(&id).invalid("its node must be positive"));
        }
        self.advance(attempt, JobState::InProgress, |row, is_repeat| match S::life(row).node {
            // Two workers on one attempt would write the same files.
            other if is_repeat && *other != node => {
                Err(S::record(&id).conflict(format!("node {other} has this attempt")))
            }
            assigned => {
                *assigned = node;
                Ok(())
            }
        })
    }

    /// Takes the job back from the worker on `attempt`, which was lost or asked for a retry. That
    /// starts the [next attempt](Self::next_attempt), unless the job has moved on already.
    pub fn requeue(&mut self, attempt: Attempt) -> Result<()> {
        let current = self.edit.update_row::<S, _>(&self.id, |row| Ok(*S::life(row).attempt))?;
        match attempt.cmp(&current) {
            Ordering::Less => Ok(()),
            Ordering::Equal => self.next_attempt().map(drop),
            Ordering::Greater => {
                Err(Error::StaleAttempt { record: S::record(&self.id), current, given: attempt })
            }
        }
    }

    /// Ends the job with the output of `attempt`.
    pub fn finish(&mut self, attempt: Attempt, output: S::Output) -> Result<()> {
        self.end(attempt, JobState::Finished, String::new(), |row| S::record_output(row, output))
    }

    /// Ends the job for good, without output.
    pub fn fail(&mut self, attempt: Attempt, reason: impl Into<String>) -> Result<()> {
        self.end(attempt, JobState::Failed, reason.into(), |_| ())
    }

    fn end(
        &mut self,
        attempt: Attempt,
        state: JobState,
        reason: String,
        record: impl FnOnce(&mut S::Row),
    ) -> Result<()> {
        let now = self.edit.now();
        self.advance(attempt, state, |row, is_repeat| {
            if !is_repeat {
                *S::life(row).fail_reason = reason;
                record(row);
                S::record_end(row, now);
            }
            Ok(())
        })
    }

    /// Enters `state`, then tells `change` whether the job was in it already.
    fn advance(
        &mut self,
        given: Attempt,
        state: JobState,
        change: impl FnOnce(&mut S::Row, bool) -> Result<()>,
    ) -> Result<()> {
        let id = &self.id;
        self.edit.update_row::<S, _>(id, |row| {
            let life = S::life(row);
            if *life.attempt != given {
                return Err(Error::StaleAttempt {
                    record: S::record(id),
                    current: *life.attempt,
                    given,
                });
            }
            let is_repeat = *life.state == state.0;
            if !is_repeat {
                enter::<S>(id, row, state)?;
            }
            change(row, is_repeat)
        })
    }
}

fn enter<S: JobSchema>(id: &S::Id, row: &mut S::Row, state: JobState) -> Result<()> {
    if S::is_cancelled(row) && !state.has_ended() {
        return Err(S::record(id).conflict("it was cancelled"));
    }
    match JobState(std::mem::replace(S::life(row).state, state.0)) {
        from if from.has_ended() => Err(S::record(id).illegal(from, state)),
        _ => Ok(()),
    }
}
