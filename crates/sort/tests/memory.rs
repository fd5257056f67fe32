//! Peak memory. It is the only test of its binary, as the allocator counts for the whole process.

#[allow(dead_code)]
#[path = "sort/files.rs"]
mod files;

use peak_alloc::PeakAlloc;
use segmeta_model::{CollectionId, DataType, PartitionId, SegmentId, SegmentInfo};
use segmeta_sort::{Codec, Job, Monitor, Options, Sorter, open_folder};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const MIB: usize = 1 << 20;
const DIMENSION: usize = 1024;
const ROWS: usize = 16_384;
const SIZE: usize = ROWS * (4 * DIMENSION + 24);

#[tokio::test]
async fn s5_the_peak_stays_within_the_budget() {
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

    for (memory, batch_bytes, is_one_pass) in [
        (None, 64 * MIB, true),
        (Some(SIZE * 5 / 4), 4 * MIB, true),
        (Some(SIZE / 2), 4 * MIB, false),
    ] {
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
            (ALLOCATOR.peak_usage() - before, memory.unwrap_or(SIZE * 6 / 5 + 128 * MIB));
        assert!(peak <= budget, "{peak} bytes with a budget of {budget}");
        assert_eq!((report.rows_out, report.passes == 1), (ROWS as u64, is_one_pass));
    }
}
