//! Workers' reports, repeated and out of order.

use crate::support::*;

on_each_backend!(
    repeated_and_late_reports_count_once,
    a_report_waits_for_the_one_it_overtook,
    a_position_ahead_of_the_files_loses_none,
    the_rows_of_a_manifest_never_go_back,
    the_last_report_decides_the_state,
    a_result_delivered_twice_stays_live,
);

/// The report of the `number`th ten rows.
fn report(number: i64, stage: FlushStage) -> FlushReport {
    let time = 10 * number as u64;
    FlushReport {
        segment: A,
        logs: inserts(number, 10),
        rows: 10 * number,
        start_position: Some(position(time - 9)),
        position: position(time),
        stage,
    }
}

fn partial(number: i64) -> FlushReport {
    report(number, FlushStage::Partial)
}

async fn repeated_and_late_reports_count_once(site: Site) {
    let mut rig = rig_with(&site, [info(A, GROWING)]).await;
    rig.prove(|tx| tx.report_flush(partial(1))).await;
    rig.prove(|tx| tx.report_flush(partial(2))).await;
    rig.commit_nothing(|tx| tx.report_flush(partial(1))).await.unwrap();
    rig.prove(|tx| tx.report_flush(report(3, FlushStage::Final))).await;
    rig.commit_nothing(|tx| tx.report_flush(partial(2))).await.unwrap();
    assert_fails!(rig.commit_nothing(|tx| tx.report_flush(partial(4))).await, Conflict);

    let segment = get(&rig, A);
    assert_eq!((segment.state(), segment.rows(), segment.file_count()), (FLUSHED, 30, 9));
    assert_eq!(
        (segment.start_time(), segment.dml_time()),
        (Some(Timestamp(1)), Some(Timestamp(30)))
    );
    rig.commit(|tx| tx.drop_segments(&[A])).await;
    rig.commit_nothing(|tx| tx.report_flush(report(4, FlushStage::Final))).await.unwrap();
}

async fn a_report_waits_for_the_one_it_overtook(site: Site) {
    let rig = rig_with(&site, [info(A, GROWING)]).await;
    assert_fails!(rig.commit_nothing(|tx| tx.report_flush(partial(2))).await, NotReady);
    let uneven = Logs { insert: vec![list(100, 1, 10), list(101, 1, 9)], ..Logs::default() };
    for bad in [
        FlushReport { logs: uneven, ..partial(1) },
        FlushReport { rows: -1, ..partial(1) },
        FlushReport { position: MsgPosition::default(), ..partial(1) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.report_flush(bad)).await, Invalid);
    }
    rig.commit(|tx| tx.report_flush(partial(1)).and(tx.report_flush(partial(2)))).await;

    // A replaced worker wrote the same rows to other files.
    let rival = FlushReport { logs: inserts(9, 10), ..partial(1) };
    rig.commit_nothing(|tx| tx.report_flush(rival)).await.unwrap();
    let rival = FlushReport { logs: inserts(9, 10), ..partial(2) };
    assert_fails!(rig.commit_nothing(|tx| tx.report_flush(rival)).await, Conflict);
}

async fn a_position_ahead_of_the_files_loses_none(site: Site) {
    let mut rig = rig_with(&site, [info(A, GROWING)]).await;
    rig.commit(|tx| tx.advance(A, position(15), 10)).await;
    rig.prove(|tx| tx.report_flush(partial(1))).await;
    assert_eq!(
        (get(&rig, A).logs(), get(&rig, A).dml_time()),
        (inserts(1, 10), Some(Timestamp(15)))
    );
}

async fn the_rows_of_a_manifest_never_go_back(site: Site) {
    let rig = rig_with(&site, [SegmentInfo { state: GROWING, ..manifest(A) }]).await;
    let counting = |rows| FlushReport { rows, logs: Logs::default(), ..partial(1) };
    rig.commit(|tx| tx.report_flush(counting(70))).await;
    rig.commit_nothing(|tx| tx.report_flush(counting(60))).await.unwrap();
    assert_eq!(get(&rig, A).rows(), 70);
}

async fn the_last_report_decides_the_state(site: Site) {
    let rig = Rig::open(&site).await;
    let empty = |logs| FlushReport { logs, rows: 0, ..report(1, FlushStage::Final) };
    for (level, report, expected) in [
        (L1, report(1, FlushStage::FinalUnsorted), (FLUSHED, true, 3)),
        (L1, report(1, FlushStage::Dropped), (DROPPED, false, 3)),
        (L1, empty(Logs::default()), (DROPPED, false, 0)),
        (L0, empty(deletes(1, 5)), (FLUSHED, false, 1)),
    ] {
        rig.commit(|tx| tx.remove(A).and(tx.add(SegmentInfo { level, ..info(A, SEALED) }))).await;
        rig.commit(|tx| tx.report_flush(report.clone())).await;
        rig.commit_nothing(|tx| tx.report_flush(report)).await.unwrap();
        let segment = get(&rig, A);
        assert_eq!((segment.state(), segment.is_invisible(), segment.file_count()), expected);
    }
}

async fn a_result_delivered_twice_stays_live(site: Site) {
    let mut rig = rig_with(&site, [with_logs(info(A, FLUSHED), inserts(1, 10))]).await;
    let output =
        with_logs(SegmentInfo { compaction_from: vec![A], ..info(B, FLUSHED) }, inserts(2, 10));
    rig.prove(|tx| tx.add(output.clone()).and(tx.retire(&[A]))).await;
    assert_eq!(ids(rig.state().healthy().iter()), [2]);
    let late = FlushReport { logs: deletes(3, 1), ..partial(1) };
    assert_fails!(rig.commit_nothing(|tx| tx.report_flush(late)).await, Conflict);
}
