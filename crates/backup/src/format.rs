//! The backup file, which `docs/formats.md` describes.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufReader, Read, Seek, Write};
use std::iter::zip;
use std::path::Path;

use segmeta_kv::{Entry, Page, Revision};
use xxhash_rust::xxh3::Xxh3Default;

use crate::source::{Origin, Visit};
use crate::{BackupError, Result};

pub(crate) const MAGIC: &[u8] = b"segmeta-backup\n";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = MAGIC.len() as u64 + 4;
const CHECKSUM_BYTES: u64 = 8;
/// Keeps up with a scan of RocksDB. Level 1 makes files 30% smaller, and takes 45% longer.
const LEVEL: i32 = -7;
pub(crate) const BUFFER_BYTES: usize = 256 << 10;

const LEASED: u8 = 1;
const CHANGE: u8 = 2;
const DELETE: u8 = 4;
const END: u8 = 0xff;

/// Hashes what is written through it.
struct Summed<W>(W, Xxh3Default);

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1.write(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(crate) struct Encoder<W: Write> {
    frame: io::BufWriter<zstd::Encoder<'static, Summed<W>>>,
    last_key: Vec<u8>,
}

impl<W: Write> Encoder<W> {
    pub(crate) fn new(output: W, root: &str) -> io::Result<Self> {
        let mut output = Summed(output, Xxh3Default::default());
        output.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
        let frame = io::BufWriter::with_capacity(BUFFER_BYTES, zstd::Encoder::new(output, LEVEL)?);
        let mut encoder = Self { frame, last_key: Vec::new() };
        encoder.string(root.as_bytes())?;
        Ok(encoder)
    }

    pub(crate) fn page(&mut self, page: &Page) -> io::Result<()> {
        for Entry { key, value, leased } in page.iter() {
            let flags = (LEASED * u8::from(leased))
                | (CHANGE * u8::from(page.holds_changes()))
                | (DELETE * u8::from(value.is_none()));
            let shared = shared_length(&self.last_key, key);
            self.frame.write_all(&[flags, shared])?;
            self.string(&key[shared.into()..])?;
            key.clone_into(&mut self.last_key);
            value.map_or(Ok(()), |value| self.string(value))?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, revision: Revision) -> io::Result<()> {
        self.frame.write_all(&[END])?;
        self.frame.write_all(&revision.0.to_le_bytes())?;
        let Summed(mut output, sum) = self.frame.into_inner()?.finish()?;
        output.write_all(&sum.finish().to_le_bytes())
    }

    fn string(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        self.frame.write_all(&length.to_le_bytes())?;
        self.frame.write_all(bytes)
    }
}

/// How many of their first bytes, up to 255, two keys have in common.
fn shared_length(left: &[u8], right: &[u8]) -> u8 {
    let words = zip(left.as_chunks::<8>().0, right.as_chunks::<8>().0);
    let start = 8 * words.take_while(|(left, right)| left == right).count();
    let rest = zip(&left[start..], &right[start..]).take_while(|(left, right)| left == right);
    u8::try_from(start + rest.count()).unwrap_or(u8::MAX)
}

/// Checks the version and the checksum, so that nothing damaged is decoded. Returns the root path.
pub(crate) fn verify(mut file: &File, path: &Path) -> Result<String> {
    let unreadable = BackupError::file("read", path);
    let damaged = || BackupError::bad_file(path, "the backup is cut short or damaged");
    let length = file.metadata().map_err(&unreadable)?.len();
    if length < HEADER_BYTES + CHECKSUM_BYTES {
        return Err(damaged());
    }
    file.seek(io::SeekFrom::Start(MAGIC.len() as u64)).map_err(&unreadable)?;
    let version = u32::from_le_bytes(array(&mut file).map_err(&unreadable)?);
    if version != VERSION {
        let reason = format!("the backup has format {version}, and this version reads {VERSION}");
        return Err(BackupError::bad_file(path, reason));
    }
    let mut summed = Summed(io::sink(), Xxh3Default::default());
    file.rewind().map_err(&unreadable)?;
    let mut body = BufReader::with_capacity(BUFFER_BYTES, file.take(length - CHECKSUM_BYTES));
    io::copy(&mut body, &mut summed).map_err(&unreadable)?;
    if array(&mut file).map_err(&unreadable)? != summed.1.finish().to_le_bytes() {
        return Err(damaged());
    }
    let (_, root) = open_frame(file).map_err(|_| damaged())?;
    String::from_utf8(root).map_err(|_| damaged())
}

/// Visits the entries of a verified file, and returns its revision.
pub(crate) fn read(file: &File, path: &Path, visit: Visit<'_>) -> Result<Revision> {
    let damaged = |error| BackupError::bad_file(path, format!("the backup is damaged: {error}"));
    let (mut frame, _) = open_frame(file).map_err(damaged)?;
    let (mut key, mut value) = (Vec::new(), Vec::new());
    loop {
        let [flags] = array(&mut frame).map_err(damaged)?;
        if flags == END {
            return Ok(Revision(u64::from_le_bytes(array(&mut frame).map_err(damaged)?)));
        }
        let [shared] = array(&mut frame).map_err(damaged)?;
        if usize::from(shared) > key.len() {
            return Err(damaged(io::Error::other("a key shares more than the one before it has")));
        }
        key.truncate(shared.into());
        append_string(&mut frame, &mut key).map_err(damaged)?;
        let is_put = flags & DELETE == 0;
        if is_put {
            value.clear();
            append_string(&mut frame, &mut value).map_err(damaged)?;
        }
        let entry =
            Entry { key: &key, value: is_put.then_some(&value), leased: flags & LEASED != 0 };
        visit(entry, if flags & CHANGE == 0 { Origin::Scan } else { Origin::Change })?;
    }
}

/// The frame from its first entry on, and the root path.
fn open_frame(mut file: &File) -> io::Result<(impl Read, Vec<u8>)> {
    file.seek(io::SeekFrom::Start(HEADER_BYTES))?;
    let mut frame =
        BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::new(file)?.single_frame());
    let mut root = Vec::new();
    append_string(&mut frame, &mut root)?;
    Ok((frame, root))
}

fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn append_string(input: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<()> {
    let length = bytes.len().saturating_add(u32::from_le_bytes(array(input)?) as usize);
    // In steps, so that a wrong length takes no more memory than there is data.
    while bytes.len() < length {
        let start = bytes.len();
        bytes.resize(length.min(start + BUFFER_BYTES), 0);
        input.read_exact(&mut bytes[start..])?;
    }
    Ok(())
}
