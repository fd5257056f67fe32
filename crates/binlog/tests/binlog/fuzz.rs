//! Seeded mutations of good files. `SEGMETA_FUZZ_ITERATIONS` makes the run longer.

#![expect(unsafe_code, reason = "GlobalAlloc is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;
use parquet::file::properties::WriterVersion;
use segmeta_binlog::{BloomKind, Bm25Stats, Codec, KeyStats};

use crate::bad_files::{BM25, DELTA, GROUP, INSERT, Parser, STATS};
use crate::inserts::batches;
use crate::samples::*;
use crate::small_logs::stats_of;

const LARGEST_ALLOWED: usize = 16 << 20;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Watching = Watching;

struct Watching;

// SAFETY: every call passes on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Good files for each parser.
fn corpus() -> [(Parser, Vec<Vec<u8>>); 5] {
    let (mut logs, mut groups) = (Vec::new(), Vec::new());
    for field in fields().filter(fits_v1) {
        let column = values(&field, 25);
        logs.extend([Codec::Uncompressed, Codec::Zstd(1)].map(|codec| v1(&field, &column, codec)));
        let batch = &batches(v2(&field, &column, Codec::Uncompressed).into())[0];
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        groups.extend(
            versions.map(|version| arrow_file(batch, like_milvus().set_writer_version(version))),
        );
    }
    let stats = [BloomKind::Basic, BloomKind::Blocked].map(|kind| stats_of(kind, 3, &[b"a", b"z"]));
    let deletes = vec![
        text_deletes(&["1,2", r#"{"pk":3,"ts":4}"#]),
        text_deletes(&[r#"{"pk":"\u00e9","ts":4,"pkType":21}"#]),
    ];
    let mut bm25 = Bm25Stats::default();
    bm25.add_row(&[1; 16]).unwrap();
    [
        (INSERT, logs),
        (GROUP, groups),
        (DELTA, deletes),
        (STATS, vec![stats[0].encode(), stats[1].encode(), KeyStats::encode_compound(&stats)]),
        (BM25, vec![bm25.encode()]),
    ]
}

fn mutate(file: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..file.len());
    match rng.u8(..8) {
        0..3 => file[at] ^= 1 << rng.u8(..8),
        3 | 4 => file[at] = rng.u8(..),
        // A huge number, whether it is read as a varint or at a fixed width.
        5 => {
            file[at..].iter_mut().zip([0xfe, 0xff, 0xff, 0xff, 7]).for_each(|(old, new)| *old = new)
        }
        6 => drop(file.splice(at..=at, [0xfe, 0xff, 0xff, 0xff, 7])),
        _ => drop(file.splice(at..at, *b"999999999")),
    }
}

#[test]
fn no_mutation_makes_a_parser_panic_or_allocate_much() {
    let iterations =
        std::env::var("SEGMETA_FUZZ_ITERATIONS").map_or(5000, |text| text.parse().unwrap());
    let corpus = corpus();
    for seed in 0..iterations {
        let mut rng = Rng::with_seed(seed);
        let (parse, files) = rng.choice(&corpus).unwrap();
        let mut file = rng.choice(files).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut file, &mut rng));
        LARGEST.set(0);
        if let Err(error) = parse(&file) {
            assert!(error.to_string().contains("a/7"), "seed {seed}: {error}");
        }
        assert!(LARGEST.get() <= LARGEST_ALLOWED, "seed {seed} allocated {}", LARGEST.get());
    }
}
