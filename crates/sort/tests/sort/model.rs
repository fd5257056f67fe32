//! Jobs on files alone, against a naive sort.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_binlog::{BloomKind, Bm25Stats, KeyStats, KeyType};
use segmeta_model::{
    Binlog, Blob, CollectionId, DataType, FieldBinlog, FieldId, FieldSchema, FunctionSchema,
    FunctionType, KeyValuePair, LogId, PartitionId, SegmentId, SegmentInfo, Timestamp,
};
use segmeta_segment::{LogKind, SegmentKey};
use segmeta_sort::{Error, Job, Monitor, Options, Outcome, Refusal, Result, Sorter};

use crate::files::{
    KEY, Row, TIME, VECTOR, add_batch, field, get, int, number, read_rows, row, schema,
    write_deletes,
};

const TEXT: i64 = 102;
const DEADLINE: i64 = 103;
const SPARSE: i64 = 104;
const DROPPED: i64 = 105;
const ADDED: i64 = 106;
const NEVER_WRITTEN: i64 = 107;

fn segment(id: i64) -> SegmentInfo {
    SegmentInfo::growing(SegmentId(id), CollectionId(1), PartitionId(2), "channel")
}

fn at(millis: u64) -> i64 {
    Timestamp::from_millis(millis).0 as i64
}

async fn run(objects: &Arc<InMemory>, job: &Job, options: Options) -> Result<Outcome> {
    Sorter::new(objects.clone(), options).run(job.clone(), &Monitor::new()).await
}

async fn least_memory(objects: &Arc<InMemory>, job: &Job, options: &Options) -> usize {
    match run(objects, job, Options { memory: Some(0), ..options.clone() }).await {
        Err(Error::OverBudget { needed, .. }) => needed,
        other => panic!("{other:?}"),
    }
}

fn random_key(rng: &mut Rng, key_type: KeyType) -> Vec<u8> {
    let pick = rng.usize(..12);
    match key_type {
        KeyType::Int64 => int([i64::MIN, i64::MAX, rng.i64(-9..9), rng.i64(..)][pick % 4]),
        KeyType::VarChar => {
            format!("doc{}{}", ["", "-longer-than-8-", "é\0"][pick % 3], "x".repeat(pick / 3))
                .into()
        }
    }
}

/// A job, the rows that must come out of it, and their kind of bloom filter.
///
/// Wide rows give a column group several row groups, which small batches make it read as spans.
async fn random_job(
    rng: &mut Rng,
    objects: &InMemory,
    is_wide: bool,
) -> (Job, Vec<Row>, BloomKind) {
    let key_type = [KeyType::Int64, KeyType::VarChar][rng.usize(..2)];
    let nullable = |id, data_type| FieldSchema { nullable: true, ..field(id, data_type) };
    let (dimension, longest_text) = if is_wide { (32_768, 800_000) } else { (16, 40) };
    let mut old = schema(key_type.data_type(), dimension);
    old.fields.extend([
        nullable(TEXT, DataType::VarChar),
        nullable(DEADLINE, DataType::Timestamptz),
        field(SPARSE, DataType::SparseFloatVector),
        nullable(DROPPED, DataType::Int64),
    ]);
    let mut new = old.clone();
    new.fields.push(FieldSchema {
        default_value: Some(Blob(b"\x32\x04none".into())),
        ..nullable(ADDED, DataType::VarChar)
    });

    let mut job = Job {
        schema: new.clone(),
        ids: 1000..9000,
        now: Timestamp::from_millis(20),
        ..Job::default()
    };
    job.schema.fields.retain(|field| field.field_id.0 != DROPPED);
    job.schema.fields.push(FieldSchema {
        default_value: Some(Blob(vec![0x18, 0xac, 2])),
        ..nullable(NEVER_WRITTEN, DataType::Int64)
    });
    job.schema.functions.push(FunctionSchema {
        r#type: FunctionType::Bm25,
        output_field_ids: vec![FieldId(SPARSE)],
        ..FunctionSchema::default()
    });
    let (has_ttl, has_deadline) = (rng.bool(), rng.bool());
    job.ttl = Some(Duration::from_millis(if has_ttl { 17 } else { 0 }));
    job.schema.properties.extend(has_deadline.then(|| KeyValuePair::new("ttl_field", "f103")));
    job.max_output_bytes = rng.bool().then(|| rng.usize(1000..4000));

    let (mut expected, mut bloom, mut count) = (Vec::new(), BloomKind::Blocked, 0);
    for id in 0..rng.i64(1..4) {
        let mut input =
            SegmentInfo { storage_version: 2 * i64::from(rng.bool()), ..segment(10 + id) };
        input.commit_timestamp = Timestamp::from_millis(if rng.u8(..5) == 0 { 6 } else { 0 });
        let key = SegmentKey::of(&input);
        let deletes = Vec::from_iter(
            (0..rng.usize(1..8)).map(|_| (random_key(rng, key_type), at(rng.u64(1..9)))),
        );
        input.deltalogs = write_deletes(objects, key, LogId(3), key_type, &deletes).await.delta;
        let kind = if rng.u8(..4) == 0 { BloomKind::Basic } else { BloomKind::Blocked };
        bloom = if kind == BloomKind::Basic { kind } else { bloom };
        let stats = KeyStats::new(FieldId(KEY), key_type, kind, 10).encode();
        objects
            .put(&LogKind::Stats.path(key, FieldId(KEY), LogId(4)).into(), stats.into())
            .await
            .unwrap();
        input.statslogs = vec![FieldBinlog::new(FieldId(KEY), [Binlog::new(LogId(4), 1, 1)])];

        let old_batches = rng.usize(..5);
        for batch in 0..rng.usize(1..6) {
            let mut rows = Vec::new();
            for _ in 0..rng.usize(1..15) {
                count += 1;
                let mut row = row(count, random_key(rng, key_type), at(rng.u64(1..9)), dimension);
                row.insert(SPARSE, [rng.u32(..5).to_le_bytes(), 2f32.to_le_bytes()].concat());
                row.extend(
                    rng.bool()
                        .then(|| (TEXT, vec![rng.alphabetic() as u8; rng.usize(..longest_text)])),
                );
                row.extend(
                    rng.bool().then(|| (DEADLINE, int([-1, 20_000, 20_001][rng.usize(..3)]))),
                );
                row.extend(
                    (batch >= old_batches && rng.bool()).then(|| (ADDED, count.to_string().into())),
                );
                rows.push(row);
            }
            add_batch(objects, &mut input, if batch < old_batches { &old } else { &new }, &rows)
                .await;
            for mut row in rows {
                row.extend((input.commit_timestamp.0 != 0).then(|| (TIME, int(at(6)))));
                row.entry(ADDED).or_insert("none".into());
                row.insert(NEVER_WRITTEN, int(300));
                let time = number(&row[&TIME]);
                let is_deleted =
                    deletes.iter().any(|(key, when)| *key == row[&KEY] && time < *when);
                let is_due = has_deadline && row.get(&DEADLINE) == Some(&int(20_000));
                expected
                    .extend((!(is_deleted || is_due || (has_ttl && time < at(3)))).then_some(row));
            }
        }
        for list in &mut input.binlogs {
            list.binlogs.extend(rng.bool().then(|| list.binlogs[0].clone()));
            rng.shuffle(&mut list.binlogs);
            if rng.u8(..4) == 0 {
                list.child_fields.clear();
            }
        }
        job.inputs.push(input);
    }
    match key_type {
        KeyType::Int64 => expected.sort_by_key(|row| number(&row[&KEY])),
        KeyType::VarChar => expected.sort_by_key(|row| row[&KEY].clone()),
    }
    (job, expected, bloom)
}

#[tokio::test]
async fn any_job_gives_what_a_naive_sort_gives() {
    let mut most_passes = 0;
    for seed in 0..60 {
        let (mut rng, objects) = (Rng::with_seed(seed), Arc::new(InMemory::new()));
        let (job, expected, bloom) = random_job(&mut rng, &objects, seed % 12 == 0).await;
        let mut options = Options { batch_bytes: rng.usize(500..2500), ..Options::default() };
        if rng.bool() {
            options.memory = Some(least_memory(&objects, &job, &options).await);
        }
        let Outcome { outputs, report, .. } = run(&objects, &job, options).await.unwrap();
        assert_eq!(report.rows_in, report.rows_out + report.rows_deleted + report.rows_expired);
        most_passes = most_passes.max(report.passes);
        let mut all = Vec::new();
        for output in outputs.iter().filter(|output| output.rows > 0) {
            assert_eq!(
                Some(output.storage_version),
                job.inputs.iter().map(|input| input.storage_version).min()
            );
            let key = SegmentKey::of(&segment(output.id.0));
            let rows = read_rows(&*objects, key, &output.logs, output.storage_version).await;
            let path = |kind| output.logs.paths(key).find(|file| file.0 == kind).unwrap().1;
            let stats =
                KeyStats::read("stats", &get(&*objects, &path(LogKind::Stats)).await).unwrap();
            assert_eq!(stats[0].bloom_kind(), Some(bloom), "seed {seed}");
            assert!(rows.iter().all(|row| stats[0].may_contain(&row[&KEY])), "seed {seed}");
            let bm25 =
                Bm25Stats::read("bm25", &get(&*objects, &path(LogKind::Bm25)).await).unwrap();
            assert_eq!(
                (bm25.rows(), bm25.tokens(), rows.len() as i64),
                (output.rows, 2 * output.rows, output.rows)
            );
            all.extend(rows);
        }
        assert_eq!(all, expected, "seed {seed}");
    }
    assert!(most_passes > 2, "no budget was tight");
}

async fn plain_job(objects: &InMemory, dimension: usize) -> Job {
    let (schema, mut input) = (schema(DataType::Int64, dimension), segment(10));
    for id in 0..12 {
        add_batch(objects, &mut input, &schema, &[row(id, int(-(id as i64)), 1, dimension)]).await;
    }
    Job { schema, inputs: vec![input], ids: 100..200, ..Job::default() }
}

#[tokio::test]
async fn s4_a_job_that_cannot_work_writes_nothing() {
    let objects = Arc::new(InMemory::new());
    let job = plain_job(&objects, 2).await;
    let fail = async |change: fn(&mut Job)| {
        let mut job = job.clone();
        change(&mut job);
        run(&objects, &job, Options::default()).await.unwrap_err()
    };
    let refusal = async |change| match fail(change).await {
        Error::Refused { reason, .. } => reason,
        other => panic!("{other}"),
    };
    assert_matches!(fail(|job| job.ids = 100..105).await, Error::OutOfIds);
    assert_matches!(fail(|job| job.ids = 5..105).await, Error::InvalidJob(_));
    assert_matches!(refusal(|job| job.inputs[0].num_of_rows += 1).await, Refusal::RowCount { .. });
    assert_matches!(
        refusal(|job| drop(job.inputs[0].binlogs.pop())).await,
        Refusal::RowCount { .. }
    );
    assert_eq!(refusal(|job| job.schema.enable_namespace = true).await, Refusal::Namespaces);
    assert_eq!(
        refusal(|job| job.schema.properties.push(KeyValuePair::new("cipher.ezID", "1"))).await,
        Refusal::Encrypted
    );
    assert_eq!(objects.list(None).count().await, 12 * 4);
}

#[tokio::test]
async fn a_bad_file_that_is_read_in_spans_is_named() {
    let (objects, schema) = (Arc::new(InMemory::new()), schema(DataType::Int64, 32_768));
    let mut input = SegmentInfo { storage_version: 2, ..segment(10) };
    for count in [17, 18] {
        add_batch(&*objects, &mut input, &schema, &vec![row(1, int(1), 1, 32_768); count]).await;
    }
    let [path, longer] =
        [9, 10].map(|id| LogKind::Insert.path(SegmentKey::of(&input), FieldId(VECTOR), LogId(id)));
    let job = Job { schema, inputs: vec![input], ids: 100..200, ..Job::default() };
    let options = Options { batch_bytes: 4 << 20, ..Options::default() };
    assert_eq!(run(&objects, &job, options.clone()).await.unwrap().report.rows_out, 35);

    let good = get(&*objects, &path).await;
    let trailer = good.len() - 8;
    let footer = trailer - u32::from_le_bytes(good[trailer..][..4].try_into().unwrap()) as usize;
    for bad in [
        Vec::new(),
        good[..trailer].to_vec(),
        [b"NOPE", &good[4..]].concat(),
        [&good[..trailer], b"\xff\xff\xff\x7fPAR1"].concat(),
        [&good[..4], &good[footer..]].concat(),
        [&good[..footer / 2], &vec![0; footer - footer / 2], &good[footer..]].concat(),
        get(&*objects, &longer).await.to_vec(),
    ] {
        objects.put(&path.as_str().into(), bad.into()).await.unwrap();
        let error = run(&objects, &job, options.clone()).await.unwrap_err();
        assert!(error.to_string().contains(&path), "{error}");
    }
}

#[tokio::test]
async fn an_added_field_must_begin_with_a_batch() {
    let (objects, mut schema) = (Arc::new(InMemory::new()), schema(DataType::Int64, 2));
    schema.fields.push(FieldSchema { nullable: true, ..field(ADDED, DataType::Int64) });
    let mut input = segment(10);
    for count in [1, 2] {
        add_batch(&*objects, &mut input, &schema, &vec![row(0, int(1), 1, 2); count]).await;
    }
    input.binlogs.last_mut().unwrap().binlogs.pop();
    let job = Job { schema, inputs: vec![input], ids: 100..200, ..Job::default() };
    let error = run(&objects, &job, Options::default()).await.unwrap_err();
    let expected = Refusal::RowCount { field: FieldId(ADDED), rows: 3, listed: 1 };
    assert_matches!(&error, Error::Refused { reason, .. } if *reason == expected);
}

#[tokio::test]
async fn s5_wide_rows_give_bounded_files() {
    let objects = Arc::new(InMemory::new());
    let job = plain_job(&objects, 32_768).await;
    let mut options = Options { batch_bytes: 300_000, ..Options::default() };
    options.memory = Some(least_memory(&objects, &job, &options).await);
    let Outcome { outputs, report, .. } = run(&objects, &job, options).await.unwrap();
    assert!(
        outputs[0]
            .logs
            .files(LogKind::Insert)
            .all(|log| log.entries_num == 2 && log.memory_size <= 300_000)
    );
    assert_eq!((report.rows_out, report.passes), (12, 6));
}
