//! Pages on their way in: decompressed within limits, and handed to a decoder if they need one.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::{Allowance, Part};
use crate::{Fault, prefer_huge_pages};

/// Up to this ratio a frame's word on its size is taken, and its buffer is allocated at once.
const CREDIBLE_RATIO: usize = 64;
/// What a page may hold beside its values: levels, and a dictionary's unused entries.
const PAGE_SLACK: usize = 4 << 20;

/// Where a column chunk lies in its file, which must be `within` these bytes.
pub(crate) fn chunk_range(
    chunk: &ColumnChunkMetaData,
    within: &Range<u64>,
) -> Result<Range<u64>, Fault> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()));
    match (start, u64::try_from(chunk.compressed_size())) {
        (Ok(start), Ok(size)) if within.start <= start && start + size <= within.end => {
            Ok(start..start + size)
        }
        _ => Err(Fault::malformed("a column lies outside the file, or out of order")),
    }
}

/// The pages of a column chunk, none much larger than what is left of `bytes`.
///
/// The parquet crate would allocate whatever a page's header claims, so it is told that the pages
/// are not compressed, and they are decompressed here.
pub(super) fn pages(
    part: &Part<'_>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    bytes: Allowance,
) -> Result<impl Iterator<Item = Result<Page, Fault>> + use<>, Fault> {
    let mut zstd = match chunk.compression() {
        Compression::UNCOMPRESSED => None,
        Compression::ZSTD(_) => Some(zstd::bulk::Decompressor::new().map_err(Fault::malformed)?),
        other => return Err(Fault::Unsupported(format!("the codec {other}"))),
    };
    let within = part.offset..part.offset.saturating_add(part.stored.len() as u64);
    let start = (chunk_range(chunk, &within)?.start - part.offset) as i64;
    let raw = chunk
        .clone()
        .into_builder()
        .set_compression(Compression::UNCOMPRESSED)
        .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| start))
        .set_data_page_offset(start)
        .build()?;
    let reader = SerializedPageReader::new(Arc::new(part.stored.clone()), &raw, rows, None)?;
    let mut room = if zstd.is_some() { room_for_vectors(chunk, bytes) } else { BytesMut::new() };
    Ok(reader.map(move |page| {
        let mut page = page?;
        // Milvus writes no others, and their decoders allocate whatever the page claims.
        if !matches!(
            page.encoding(),
            Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY | Encoding::RLE
        ) {
            return Err(Fault::Unsupported(format!("the encoding {}", page.encoding())));
        }
        let (body, levels) = match &mut page {
            Page::DataPageV2 { is_compressed: false, .. } => return Ok(page),
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        };
        if let Some(zstd) = &mut zstd {
            let (levels, frame) = body.split_at_checked(levels).ok_or(Fault::Truncated)?;
            let values = decompress(zstd, frame, bytes, &mut room)?;
            *body = if levels.is_empty() { values } else { [levels, &values].concat().into() };
        }
        Ok(page)
    }))
}

/// One buffer for all pages of a chunk of dense vectors, which its column will go on sharing. It is
/// empty for any other chunk. `chunk` must lie within its file.
fn room_for_vectors(chunk: &ColumnChunkMetaData, bytes: Allowance) -> BytesMut {
    let column = chunk.column_descr();
    let is_dense =
        column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY && column.max_rep_level() == 0;
    let credible =
        bytes.left.min((chunk.compressed_size() as usize).saturating_mul(CREDIBLE_RATIO));
    let mut room =
        vec![0; if is_dense { credible.min(chunk.uncompressed_size() as usize) } else { 0 }];
    prefer_huge_pages(&mut room);
    Bytes::from(room).into()
}

/// Takes the space from `room` if that has enough.
fn decompress(
    zstd: &mut zstd::bulk::Decompressor<'_>,
    frame: &[u8],
    bytes: Allowance,
    room: &mut BytesMut,
) -> Result<Bytes, Fault> {
    let limit = bytes.left.saturating_add(PAGE_SLACK);
    let failed = |error| Fault::malformed(format_args!("a page does not decompress: {error}"));
    let is_one_frame = zstd::zstd_safe::find_frame_compressed_size(frame) == Ok(frame.len());
    let values = match zstd::zstd_safe::get_frame_content_size(frame) {
        _ if frame.is_empty() => Vec::new(),
        Ok(Some(size)) if is_one_frame && size as usize <= room.len() => {
            let mut values = room.split_to(size as usize);
            zstd.decompress_to_buffer(frame, &mut values[..]).map_err(failed)?;
            return Ok(values.freeze());
        }
        Ok(Some(size))
            if is_one_frame && size as usize <= limit.min(frame.len() * CREDIBLE_RATIO) =>
        {
            zstd.decompress(frame, size as usize).map_err(failed)?
        }
        _ => {
            let mut values = Vec::new();
            let decoder = zstd::Decoder::with_buffer(frame).map_err(failed)?;
            decoder
                .take((limit as u64).saturating_add(1))
                .read_to_end(&mut values)
                .map_err(failed)?;
            values.shrink_to_fit();
            values
        }
    };
    if values.len() > limit { Err(bytes.exceeded()) } else { Ok(values.into()) }
}

/// The values of a page that holds just `width` plain bytes for each row, and so no null.
pub(super) fn plain_values(page: &Page, width: usize, has_levels: bool) -> Option<Bytes> {
    let mut body = page.buffer().clone();
    let levels = match page {
        Page::DataPage { encoding: Encoding::PLAIN, .. } if !has_levels => 0,
        Page::DataPage { encoding: Encoding::PLAIN, def_level_encoding: Encoding::RLE, .. } => {
            body.try_get_u32_le().ok()? as usize
        }
        Page::DataPageV2 {
            encoding: Encoding::PLAIN,
            def_levels_byte_len,
            rep_levels_byte_len: 0,
            ..
        } => *def_levels_byte_len as usize,
        _ => return None,
    };
    (body.len().checked_sub(levels)? == (page.num_values() as usize).checked_mul(width)?)
        .then(|| body.split_off(levels))
}

/// Pages that are in memory already, for the parquet crate's decoders.
pub(super) struct Replay(pub(super) std::vec::IntoIter<Page>);

impl Iterator for Replay {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}

impl PageReader for Replay {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        Ok(self.0.next())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        let describe = |page: &Page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        };
        Ok(self.0.as_slice().first().map(describe))
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.0.next();
        Ok(())
    }
}
