//! Reports of rows, deletes and checkpoints.

use crate::prelude::*;

on_each_backend!(
    c1_reports_count_once_in_any_order,
    c2_adding_a_flushed_segment_again_changes_nothing,
    g1_checkpoints_only_move_forwards,
    deletes_are_stored_once,
    a_report_that_drops_a_segment_ends_its_work
);

async fn c1_reports_count_once_in_any_order(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (id, mut reports) = (world.grow(&shard).await, Vec::new());
    for (rows, stage) in
        [(10, FlushStage::Partial), (20, FlushStage::Partial), (30, FlushStage::Final)]
    {
        reports.push(FlushReport { rows, stage, ..world.final_report(&shard, id, 10).await });
    }
    refused!(world.report_flush(reports[1].clone()), NotReady);
    let mut latest = 0;
    for number in [0, 1, 1, 0, 2, 2, 1] {
        world.twice(async |meta| meta.report_flush(reports[number].clone()).await).await;
        latest = latest.max(number);
        let (info, report) = (world.info(id), &reports[latest]);
        assert_eq!((info.num_of_rows, info.binlogs[0].binlogs.len()), (report.rows, latest + 1));
        assert_eq!(info.dml_position.as_ref(), Some(&report.position));
        assert_eq!(info.state == SegmentState::Flushed, latest == 2);
    }
    world.meta.drop_channel(&shard.channel).await.unwrap();
    world.without_writes(world.meta.report_flush(reports[2].clone())).await.unwrap();
    refused!(world.report_flush(FlushReport::default()), NotFound);
}

async fn c2_adding_a_flushed_segment_again_changes_nothing(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let id = world.flush(&shard, 5).await;
    world.without_writes(world.plant([shard.growing(id)])).await;
    assert_eq!(world.info(id).state, SegmentState::Flushed);
}

async fn g1_checkpoints_only_move_forwards(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let at = |time| MsgPosition::new(shard.channel.clone(), [1], Timestamp(time));
    let resume = || world.meta.snapshot().resume_position(&shard.channel);
    for (batch, expected) in [(vec![20], 20), (vec![10], 20), (vec![40, 30], 40)] {
        world
            .twice(async |meta| {
                meta.advance_checkpoints(batch.iter().copied().map(at).collect()).await
            })
            .await;
        assert_eq!(resume(), Some(at(expected)));
    }
    world.meta.drop_channel(&shard.channel).await.unwrap();
    let stranger = MsgPosition::new("other", [1], Timestamp(1));
    world.without_writes(world.meta.advance_checkpoints(vec![at(50), stranger])).await.unwrap();
    assert_eq!(resume(), None);
}

async fn deletes_are_stored_once(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let (overtaken, report) =
        (world.delete_report(&shard, 1).await, world.delete_report(&shard, 3).await);
    let with = |change: fn(&mut DeleteReport)| {
        let mut report = report.clone();
        change(&mut report);
        report
    };
    refused!(world.report_deletes(with(|bad| bad.logs.clear())), Invalid);
    refused!(world.report_deletes(with(|bad| bad.logs[0].log_id = LogId(0))), Invalid);
    refused!(
        world.report_deletes(with(|bad| bad.start_position = MsgPosition::default())),
        Invalid
    );
    refused!(world.report_deletes(with(|bad| bad.partition = PartitionId(1))), NotFound);
    let report = with(|report| report.partition = PartitionId::ALL);
    world.twice(async |meta| meta.report_deletes(report.clone()).await).await;
    world.checkpoint(&shard).await;
    world.without_writes(world.meta.report_deletes(report.clone())).await.unwrap();
    refused!(world.report_deletes(overtaken), Conflict);
    assert_eq!(world.reopen().await.info(report.segment).deltalogs[0].binlogs, report.logs);
}

async fn a_report_that_drops_a_segment_ends_its_work(site: Site) {
    let (world, shard) = open_shard(&site).await;
    let id = world.flush(&shard, 5).await;
    let plan = world.assign(Kind::Sort, &[id]).await.task.plan_id;
    let position = world.position(&shard).await;
    let report = FlushReport {
        segment: id,
        rows: 5,
        position,
        stage: FlushStage::Dropped,
        ..FlushReport::default()
    };
    world.twice(async |meta| meta.report_flush(report.clone()).await).await;
    assert_eq!(world.task(plan).state, State::Failed);
}
