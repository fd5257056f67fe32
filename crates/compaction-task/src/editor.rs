//! The updates.

use std::ops::Deref;

use segmeta_model::{
    CompactionTask, CompactionTaskState as State, CompactionType, NodeId, PlanId, UnixSeconds,
};
use segmeta_store::{Edit, Result, Schema};

use crate::life::enter;
use crate::schema::CompactionTasks;
use crate::{CompactionTaskMeta, rules};

/// Updates compaction tasks inside a commit. It dereferences to the state as changed so far.
pub struct CompactionTaskEditor<'a>(pub(crate) Edit<'a, CompactionTaskMeta>);

impl CompactionTaskEditor<'_> {
    /// Stores a new task in state `Pipelining`, and stamps its start times if they are unset.
    /// Adding it again changes nothing, however far it has got.
    ///
    /// An input that another task holds is a conflict. The one exception is a sort of a
    /// clustering's `tmp_segments`, which that clustering is waiting for.
    pub fn add(&mut self, mut task: CompactionTask) -> Result<()> {
        rules::check_new(&task)?;
        if self.get(task.plan_id).is_none() {
            self.require_free_inputs(&task)?;
        }
        task.state = State::Pipelining;
        for time in [&mut task.start_time, &mut task.last_state_start_time] {
            if time.0 == 0 {
                *time = self.0.now().seconds();
            }
        }
        self.0.insert_row(&task, |stored| rules::is_repeat(stored, &task))
    }

    /// Moves a task along its [path](crate#states). A change of state stamps
    /// `last_state_start_time`, resets `retry_times`, and stamps `end_time` if it ends the task.
    pub fn set_state(&mut self, plan: PlanId, state: State) -> Result<()> {
        self.edit(plan, |task, now| enter(task, state, now))
    }

    /// Records that `node` is executing a task. `retry_times` is kept, so that it adds up over
    /// lost workers.
    pub fn assign(&mut self, plan: PlanId, node: NodeId) -> Result<()> {
        let record = || CompactionTasks::record(&plan);
        if node.0 <= 0 {
            return Err(record().invalid("its node must be positive"));
        }
        self.edit(plan, |task, now| {
            // Two workers on one plan would write the same outputs.
            if task.state == State::Executing && task.node_id.0 > 0 && task.node_id != node {
                return Err(record().conflict(format!("node {} is executing it", task.node_id)));
            }
            let retries = task.retry_times;
            enter(task, State::Executing, now)?;
            (task.node_id, task.retry_times) = (node, retries);
            Ok(())
        })
    }

    /// Puts a task whose worker was lost back to `Pipelining`, without a node, and counts one
    /// retry. A task that is there already stays as it is.
    pub fn requeue(&mut self, plan: PlanId) -> Result<()> {
        self.edit(plan, |task, now| {
            if task.state != State::Pipelining {
                let retries = task.retry_times.saturating_add(1);
                enter(task, State::Pipelining, now)?;
                task.retry_times = retries;
            }
            Ok(())
        })
    }

    /// Ends an unfinished task as `Failed`. A task that has failed keeps its first reason.
    pub fn fail(&mut self, plan: PlanId, reason: impl Into<String>) -> Result<()> {
        self.edit(plan, |task, now| {
            if task.state != State::Failed {
                task.fail_reason = reason.into();
            }
            enter(task, State::Failed, now)
        })
    }

    /// Changes other fields of a task, such as its outputs or its analyze task.
    ///
    /// Its ids, type, channel and inputs cannot change, nor can the outputs of an ended task. A
    /// new state is treated as by [`set_state`](Self::set_state).
    pub fn update(&mut self, plan: PlanId, change: impl FnOnce(&mut CompactionTask)) -> Result<()> {
        self.edit(plan, |task, now| {
            let old = task.clone();
            change(task);
            rules::check_change(&old, task)?;
            let wanted = std::mem::replace(&mut task.state, old.state);
            enter(task, wanted, now)
        })
    }

    /// Deletes a task in any state, if it exists.
    pub fn remove(&mut self, plan: PlanId) -> Result<()> {
        self.0.remove_row(&plan)
    }

    fn edit(
        &mut self,
        plan: PlanId,
        change: impl FnOnce(&mut CompactionTask, UnixSeconds) -> Result<()>,
    ) -> Result<()> {
        let now = self.0.now().seconds();
        self.0.update_row(&plan, |task| change(task, now))
    }

    fn require_free_inputs(&self, task: &CompactionTask) -> Result<()> {
        let sorts = matches!(task.r#type, CompactionType::Sort | CompactionType::PartitionKeySort);
        for &input in &task.input_segments {
            let awaits_task =
                |holder: &CompactionTask| sorts && holder.tmp_segments.contains(&input);
            if let Some(holder) = self.holders(input).find(|holder| !awaits_task(holder)) {
                let reason = format!("task {} holds segment {input}", holder.plan_id);
                return Err(CompactionTasks::record(&task.plan_id).conflict(reason));
            }
        }
        Ok(())
    }
}

impl Deref for CompactionTaskEditor<'_> {
    type Target = CompactionTaskMeta;

    fn deref(&self) -> &CompactionTaskMeta {
        &self.0
    }
}
