//! Peak memory. It is the only test of its binary, as the allocator counts for the whole process.

#[allow(dead_code)]
#[path = "sort/files.rs"]
mod files;

use std::sync::Arc;

use object_store::ObjectStore;
use peak_alloc::PeakAlloc;
use segmeta_model::{CollectionId, DataType, PartitionId, SegmentId, SegmentInfo};
use segmeta_sort::{Codec, Job, Monitor, Options, Sorter, open_folder};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const MIB: usize = 1 << 20;
const DIMENSION: usize = 1024;
const ROWS: usize = 16_384;
const SIZE: usize = ROWS * (4 * DIMENSION + 24);
const WIDE_DIMENSION: usize = 32_768;
const WIDE_ROWS: usize = 1536;
/// Over 160 MiB, so that the file and its decoded form together exceed the default budget.
const WIDE_SIZE: usize = WIDE_ROWS * (4 * WIDE_DIMENSION + 24);

#[tokio::test]
async fn s5_the_peak_stays_within_the_budget() {
    many_insert_logs().await;
    one_large_column_group().await;
}

async fn many_insert_logs() {
    let folder = tempfile::tempdir().unwrap();
    let (objects, schema) =
        (open_folder(&folder).unwrap(), files::schema(DataType::Int64, DIMENSION));
    let mut input = SegmentInfo::growing(SegmentId(3), CollectionId(1), PartitionId(2), "channel");
    let row =
        |id| files::row(id, files::int(fastrand::Rng::with_seed(id as u64).i64(..)), 1, DIMENSION);
    for first in (0..ROWS).step_by(1024) {
        files::add_batch(
            &*objects,
            &mut input,
            &schema,
            &Vec::from_iter((first..first + 1024).map(row)),
        )
        .await;
    }
    let job = Job { schema, inputs: vec![input], ids: 100..1000, ..Job::default() };
    let cases = [
        (None, 64 * MIB, true),
        (Some(SIZE * 5 / 4), 4 * MIB, true),
        (Some(SIZE / 2), 4 * MIB, false),
    ];
    assert_peaks(objects, &job, SIZE, &cases).await;
}

async fn one_large_column_group() {
    let folder = tempfile::tempdir().unwrap();
    let (objects, schema) =
        (open_folder(&folder).unwrap(), files::schema(DataType::Int64, WIDE_DIMENSION));
    let mut input = SegmentInfo::growing(SegmentId(3), CollectionId(1), PartitionId(2), "channel");
    input.storage_version = 2;
    // No page holds any of the noise twice, so zstd cannot shrink it.
    let (mut rng, mut noise) = (fastrand::Rng::with_seed(1), vec![0; MIB]);
    rng.fill(&mut noise);
    let rows =
        Vec::from_iter(noise.chunks(4 * WIDE_DIMENSION).cycle().take(WIDE_ROWS).map(|vector| {
            let mut row = files::row(0, files::int(rng.i64(..)), 1, 0);
            row.insert(files::VECTOR, vector.into());
            row
        }));
    files::add_batch(&*objects, &mut input, &schema, &rows).await;
    drop(rows);
    input.binlogs.iter_mut().for_each(|list| list.child_fields.clear());
    let job = Job { schema, inputs: vec![input], ids: 100..1000, ..Job::default() };
    let cases = [(None, 64 * MIB, true), (Some(WIDE_SIZE / 2), 16 * MIB, false)];
    assert_peaks(objects, &job, WIDE_SIZE, &cases).await;
}

/// Each case has a budget, a batch size, and whether one pass should do.
async fn assert_peaks(
    objects: Arc<dyn ObjectStore>,
    job: &Job,
    size: usize,
    cases: &[(Option<usize>, usize, bool)],
) {
    for &(memory, batch_bytes, is_one_pass) in cases {
        let options = Options {
            memory,
            batch_bytes,
            codec: Codec::Uncompressed,
            threads: 2.try_into().unwrap(),
        };
        let sorter = Sorter::new(objects.clone(), options);
        let before = ALLOCATOR.current_usage();
        ALLOCATOR.reset_peak_usage();
        let report = sorter.run(job.clone(), &Monitor::new()).await.unwrap().report;
        let (peak, budget) =
            (ALLOCATOR.peak_usage() - before, memory.unwrap_or(size * 6 / 5 + 128 * MIB));
        assert!(peak <= budget, "{peak} bytes with a budget of {budget}");
        assert_eq!(
            (report.rows_out, report.passes == 1),
            (job.inputs[0].num_of_rows as u64, is_one_pass)
        );
    }
}
