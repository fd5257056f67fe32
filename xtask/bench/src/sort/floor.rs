//! Moving a segment's bytes without sorting them, and without any of our code.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::input::Input;

const REQUESTS_AT_ONCE: usize = 8;

/// Reads and decompresses each file under `root`, and writes `written` bytes in all.
///
/// Unlike a sort, it writes each file as soon as it has read it, and so reuses its buffers.
pub(super) fn on_disk(
    input: &Input,
    root: &Path,
    written: u64,
    is_synced: bool,
) -> Result<Duration> {
    let folder = tempfile::tempdir_in(root)?;
    let share = (written as f64 / input.bytes as f64).min(1.0);
    let queue = Mutex::new(input.paths.iter().enumerate());
    let next = || queue.lock().next();
    let work = || -> Result<()> {
        let (mut stored, mut plain) = (Vec::new(), Vec::new());
        while let Some((number, path)) = next() {
            stored.clear();
            File::open(root.join(path))?.read_to_end(&mut stored)?;
            let file = Bytes::from(stored);
            decompress(&file, &mut plain)?;
            stored = file.into();
            let mut output = File::create(folder.path().join(number.to_string()))?;
            output.write_all(&plain[..(plain.len() as f64 * share) as usize])?;
            if is_synced {
                output.sync_all()?;
            }
        }
        Ok(())
    };
    // A second thread keeps each core busy while the first waits for the disk.
    let threads = std::thread::available_parallelism()?.get() * (1 + usize::from(is_synced));
    let start = Instant::now();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a panic")?)
    })?;
    if is_synced {
        File::open(&folder)?.sync_all()?;
    }
    Ok(start.elapsed())
}

/// Replaces the contents of `plain` by the pages of a log.
fn decompress(log: &Bytes, plain: &mut Vec<u8>) -> Result<()> {
    let start = log.windows(4).position(|bytes| bytes == b"PAR1").context("no Parquet in a log")?;
    let file = Arc::new(log.slice(start..));
    let mut zstd = zstd::bulk::Decompressor::new()?;
    plain.clear();
    for group in ParquetMetaDataReader::new().parse_and_finish(&*file)?.row_groups() {
        for chunk in group.columns() {
            plain.reserve(chunk.uncompressed_size() as usize);
            let raw = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
            let rows = group.num_rows() as usize;
            for page in SerializedPageReader::new(file.clone(), &raw.build()?, rows, None)? {
                if chunk.compression() == Compression::UNCOMPRESSED {
                    plain.extend_from_slice(page?.buffer());
                } else {
                    let mut end = Cursor::new(&mut *plain);
                    end.set_position(end.get_ref().len() as u64);
                    zstd.decompress_to_buffer(page?.buffer(), &mut end)?;
                }
            }
        }
    }
    Ok(())
}

/// Downloads the input and throws it away, then uploads files of these `sizes`.
pub(super) async fn on_s3(
    input: &Input,
    objects: &Arc<dyn ObjectStore>,
    sizes: &[usize],
) -> Result<Duration> {
    let mut noise = vec![0; sizes.iter().copied().max().unwrap_or(0)];
    fastrand::fill(&mut noise);
    let noise = Bytes::from(noise);
    let downloads = input.paths.iter().map(|path| {
        let (objects, path) = (objects.clone(), path.as_str().into());
        async move { objects.get(&path).await?.into_stream().try_for_each(async |_| Ok(())).await }
    });
    let uploads = sizes.iter().enumerate().map(|(number, &size)| {
        let (objects, file) = (objects.clone(), noise.slice(..size));
        async move { objects.put(&format!("floor/{number}").into(), file.into()).await.map(drop) }
    });
    let start = Instant::now();
    in_parallel(downloads).await?;
    in_parallel(uploads).await?;
    let elapsed = start.elapsed();
    for number in 0..sizes.len() {
        objects.delete(&format!("floor/{number}").into()).await?;
    }
    Ok(elapsed)
}

async fn in_parallel(
    requests: impl Iterator<Item: Future<Output = object_store::Result<()>> + Send + 'static>,
) -> Result<()> {
    let mut answers = stream::iter(requests).map(tokio::spawn).buffer_unordered(REQUESTS_AT_ONCE);
    while let Some(answer) = answers.next().await {
        answer??;
    }
    Ok(())
}
