//! Compaction, analyze and stats tasks, and partition stats.

use foldhash::HashSet;
use segmeta_model::{CompactionTaskState, SegmentId};

use super::{FindingKind as Kind, Findings, Subject};
use crate::MetaSnapshot;
use crate::lineage::is_live;

pub(super) fn check(meta: &MetaSnapshot, findings: &mut Findings) {
    check_unfinished_compactions(meta, findings);
    check_analyses(meta, findings);
    check_named_segments(meta, findings);
    for task in meta.stats_tasks.iter() {
        let newest = meta.stats_tasks.current(task.segment_id, task.sub_job_type);
        if let Some(newest) = newest.filter(|newest| newest.task_id != task.task_id) {
            findings.explain(
                Kind::DuplicateStatsTask,
                task.collection_id,
                Subject::StatsTask(task.task_id),
                format_args!("segment {} also has task {}", task.segment_id, newest.task_id),
            );
        }
    }
    for (group, version) in meta.partition_stats.dangling() {
        findings.add(Kind::CurrentStatsGone, group.collection, Subject::PartitionStats(version));
    }
}

fn check_unfinished_compactions(meta: &MetaSnapshot, findings: &mut Findings) {
    let mut seen = HashSet::default();
    for task in meta.compactions.unfinished() {
        let reads_inputs =
            matches!(task.state, CompactionTaskState::Pipelining | CompactionTaskState::Executing);
        if reads_inputs && !task.input_segments.iter().all(|id| is_live(&meta.segments, *id)) {
            let subject = Subject::Compaction(task.plan_id);
            findings.add(Kind::CompactionInputGone, task.collection_id, subject);
        }
        for &input in task.input_segments.iter().filter(|input| seen.insert(**input)) {
            let mut takers = meta.compactions.by_input(input).filter(|it| !it.state.has_ended());
            if takers.any(|other| other.plan_id != task.plan_id) {
                findings.add(
                    Kind::SharedCompactionInput,
                    task.collection_id,
                    Subject::Segment(input),
                );
            }
        }
    }
}

fn check_analyses(meta: &MetaSnapshot, findings: &mut Findings) {
    let mut named = HashSet::default();
    for task in meta.compactions.iter().filter(|task| task.analyze_task_id.0 > 0) {
        named.insert(task.analyze_task_id);
        if meta.analyze_tasks.get(task.analyze_task_id).is_none() {
            let subject = Subject::Compaction(task.plan_id);
            findings.add(Kind::CompactionWithoutAnalyze, task.collection_id, subject);
        }
    }
    for task in meta.analyze_tasks.iter().filter(|task| !named.contains(&task.task_id)) {
        let subject = Subject::AnalyzeTask(task.task_id);
        findings.add(Kind::AnalyzeWithoutCompaction, task.collection_id, subject);
    }
}

fn check_named_segments(meta: &MetaSnapshot, findings: &mut Findings) {
    let mut check = |collection, subject, lists: &[&[SegmentId]]| {
        if lists.iter().copied().flatten().any(|id| meta.segments.get(*id).is_none()) {
            findings.add(Kind::CollectedSegmentNamed, collection, subject);
        }
    };
    for task in meta.compactions.iter().filter(|task| task.state.has_ended()) {
        let lists = [&task.input_segments[..], &task.result_segments, &task.tmp_segments];
        check(task.collection_id, Subject::Compaction(task.plan_id), &lists);
    }
    for task in meta.analyze_tasks.iter().filter(|task| task.state.has_ended()) {
        check(task.collection_id, Subject::AnalyzeTask(task.task_id), &[&task.segment_ids]);
    }
    for task in meta.stats_tasks.iter().filter(|task| task.state.has_ended()) {
        check(task.collection_id, Subject::StatsTask(task.task_id), &[&[task.segment_id]]);
    }
    for info in meta.partition_stats.iter() {
        check(info.collection_id, Subject::PartitionStats(info.version), &[&info.segment_ids]);
    }
}
