//! What plans do, and what they leave.

use segmeta_coordinator::{FindingKind as Kind, Subject};
use segmeta_kv::Write;
use segmeta_model::*;
use segmeta_repair::{Action, Plan, RepairError, undo};
use segmeta_store::Error;
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{CHANNEL, ROOT, Scene, build, log_key, position, put, segment};

on_each_backend!(
    mending_does_what_is_safe_and_explains_the_rest,
    a_segment_ahead_of_its_checkpoint_is_only_dropped,
    an_open_segment_stays_however_often_it_is_named,
    no_parent_is_revived_or_doubled,
    an_input_of_an_unfinished_task_stays,
    damaged_keys_go_only_by_name,
    a_real_segment_is_removed_and_brought_back,
);

fn child(id: i64, parent: i64) -> Write {
    segment(id, |it| it.compaction_from = vec![SegmentId(parent)])
}

fn is_conflict(result: segmeta_repair::Result<Plan>) -> bool {
    matches!(result, Err(RepairError::Store(Error::Conflict { .. })))
}

async fn mending_does_what_is_safe_and_explains_the_rest(site: Site) {
    let stats_task = |id| {
        let task =
            StatsTask { task_id: TaskId(id), segment_id: SegmentId(11), ..Default::default() };
        put(keys::STATS_TASK, id, task.encode())
    };
    let writes = vec![
        segment(10, |it| it.compacted = true),
        child(11, 10),
        log_key(11, 100),
        segment(12, |it| it.compacted = true),
        log_key(13, 100),
        build(30, 11, |_| ()),
        build(31, 99, |_| ()),
        build(32, 11, |it| it.partition_id = PartitionId(3)),
        build(33, 11, |it| it.index_id = IndexId(21)),
        stats_task(40),
        stats_task(41),
        put(keys::CURRENT_PARTITION_STATS, format!("1/2/{CHANNEL}"), "50"),
    ];
    let scene = Scene::new(site, writes).await;
    let (before, plan) = (scene.stored().await, Plan::mend(&scene.read().await).unwrap());
    let subjects: Vec<_> = plan.steps().iter().map(|step| step.subject.to_string()).collect();
    let expected =
        ["build 31", "build 32", "build 33", "stats task 40", "partition stats 50", "segment 10"];
    assert_eq!(subjects, expected);
    for (kind, id) in [(Kind::CompactedNotDropped, 12), (Kind::OrphanLogs, 13)] {
        let left = plan.unmended().iter().find(|left| left.finding.kind == kind).unwrap();
        assert_eq!(left.finding.subjects, [Subject::Segment(SegmentId(id))]);
    }

    scene.apply(&plan, "undo").await.unwrap();
    let meta = scene.read().await;
    assert_eq!(meta.snapshot().check().errors().count(), 1);
    assert!(Plan::mend(&meta).unwrap().is_empty());
    undo(scene.kv.clone(), ROOT, scene.file("undo")).await.unwrap();
    assert_eq!(scene.stored().await, before);
}

async fn a_segment_ahead_of_its_checkpoint_is_only_dropped(site: Site) {
    let ahead = segment(10, |it| it.dml_position = Some(position(101)));
    let scene = Scene::new(site, vec![ahead, log_key(10, 100)]).await;
    let plan = scene.removal(&[10]).await.unwrap();
    assert_eq!(plan.steps()[0].action, Action::MarkDropped);
    scene.apply(&plan, "first").await.unwrap();
    assert_eq!(scene.read().await.snapshot().segments.count_by_state(SegmentState::Dropped), 1);
    assert!(is_conflict(scene.removal(&[10]).await));

    scene.plant(vec![put(keys::CHECKPOINT, CHANNEL, position(101).encode())]).await;
    scene.apply(&scene.removal(&[10]).await.unwrap(), "second").await.unwrap();
    assert_eq!(scene.stored().await.len(), 3);
}

async fn an_open_segment_stays_however_often_it_is_named(site: Site) {
    let written = segment(10, |it| it.state = SegmentState::Sealed);
    let empty = segment(11, |it| (it.state, it.dml_position) = (SegmentState::Growing, None));
    let scene = Scene::new(site, vec![written, empty]).await;
    scene.apply(&scene.removal(&[10, 11]).await.unwrap(), "undo").await.unwrap();
    assert_eq!(scene.read().await.snapshot().segments.count_by_state(SegmentState::Dropped), 2);
    assert!(is_conflict(scene.removal(&[10]).await) && is_conflict(scene.removal(&[11]).await));
}

async fn no_parent_is_revived_or_doubled(site: Site) {
    let dropped = |id, parents: &[i64]| {
        segment(id, |it| {
            it.state = SegmentState::Dropped;
            it.compaction_from = parents.iter().copied().map(SegmentId).collect();
        })
    };
    let writes = vec![
        // 12 is unindexed, so 1 would be served in its place, with the rows of 11 and 13.
        dropped(1, &[]),
        dropped(11, &[1]),
        child(12, 1),
        child(13, 11),
        // A crash has left both live.
        segment(2, |_| ()),
        child(21, 2),
        dropped(3, &[]),
        child(31, 3),
    ];
    let scene = Scene::new(site, writes).await;
    for named in [&[11][..], &[12], &[13], &[11, 13], &[21]] {
        assert!(is_conflict(scene.removal(named).await), "{named:?}");
    }
    scene.apply(&scene.removal(&[1, 13, 2, 21, 31]).await.unwrap(), "undo").await.unwrap();
    let view = scene.read().await.snapshot().recovery_view(&CHANNEL.into()).unwrap();
    assert_eq!(Vec::from_iter(view.flushed.iter().map(|it| it.id().0)), [12]);
}

async fn an_input_of_an_unfinished_task_stays(site: Site) {
    let task = CompactionTask {
        plan_id: PlanId(5),
        r#type: CompactionType::Mix,
        state: CompactionTaskState::Executing,
        input_segments: vec![SegmentId(10)],
        ..Default::default()
    };
    let task = put(keys::COMPACTION_TASK, format!("{}/0/5", task.r#type), task.encode());
    let scene = Scene::new(site, vec![segment(10, |_| ()), task]).await;
    assert!(is_conflict(scene.removal(&[10]).await));
}

async fn damaged_keys_go_only_by_name(site: Site) {
    let no_text = Write::put([b"by-dev/", keys::ANALYZE_TASK.as_bytes(), b"\xff"].concat(), "");
    let names = [String::from_utf8_lossy(&no_text.key).into_owned()];
    let record = put(keys::SEGMENT, "1/2/10", [0xff]);
    let scene =
        Scene::new(site, vec![no_text, record, log_key(10, 100), build(30, 10, |_| ())]).await;
    let (meta, before) = (scene.read().await, scene.stored().await);
    let plan = Plan::mend(&meta).unwrap();
    assert!(plan.is_empty());
    assert_eq!(plan.unmended().iter().filter(|it| it.finding.kind == Kind::Undecodable).count(), 2);
    assert!(Plan::remove_undecodable(&meta, &[format!("{ROOT}/{}1/20", keys::INDEX)]).is_err());
    assert_eq!(Plan::remove_builds(&meta, &[BuildId(30)]).unwrap().writes().len(), 1);

    scene.apply(&Plan::remove_undecodable(&meta, &names).unwrap(), "first").await.unwrap();
    scene.apply(&scene.removal(&[10]).await.unwrap(), "second").await.unwrap();
    assert_eq!(scene.stored().await.len(), 3);
    for name in ["second", "first"] {
        undo(scene.kv.clone(), ROOT, scene.file(name)).await.unwrap();
    }
    assert_eq!(scene.stored().await, before);
}

async fn a_real_segment_is_removed_and_brought_back(site: Site) {
    let scene = Scene::new(site, Fixture::MILVUS_2_3.writes()).await;
    let (meta, before) = (scene.read().await, scene.stored().await);
    assert!(Plan::mend(&meta).unwrap().is_empty());
    let snapshot = meta.snapshot();
    let flushed = snapshot.segments.by_state(SegmentState::Flushed);
    let id = flushed.filter(|it| !snapshot.could_be_replayed(it)).map(|it| it.id()).min().unwrap();

    scene.apply(&scene.removal(&[id.0]).await.unwrap(), "undo").await.unwrap();
    let names_it = |key: &Vec<u8>| String::from_utf8_lossy(key).contains(&format!("/{id}"));
    assert!(!scene.stored().await.keys().any(names_it));
    undo(scene.kv.clone(), ROOT, scene.file("undo")).await.unwrap();
    assert!(scene.stored().await == before);
}
