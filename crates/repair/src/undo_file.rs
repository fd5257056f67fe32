//! The undo file: a line with its version and the XXH3 of the rest, then JSON with bytes in base64.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::{RepairError, Result};

const MAGIC: &str = "segmeta-undo";
const VERSION: &str = "1";
/// Enough for the first line.
const HEADER_BYTES: u64 = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct UndoFile {
    pub(crate) root: String,
    pub(crate) changes: Vec<KeyChange>,
    /// What a discarded journal would have done. It is only for a person to read.
    pub(crate) given_up: Vec<KeyChange>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyChange {
    pub(crate) key: Bytes,
    pub(crate) before: Option<Bytes>,
    pub(crate) after: Option<Bytes>,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Bytes(pub(crate) Vec<u8>);

impl UndoFile {
    /// Creates the file whole and synced, with mode 0600, or not at all.
    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let failed = RepairError::file("write", path);
        let body = serde_json::to_vec_pretty(self).map_err(|error| failed(error.into()))?;
        let folder =
            path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new()
            .prefix(".segmeta-partial-")
            .tempfile_in(folder)
            .map_err(&failed)?;
        let header = format!("{MAGIC} {VERSION} {}\n", checksum(&body));
        file.write_all(&[header.as_bytes(), &body, b"\n"].concat())
            .and_then(|()| file.as_file().sync_all())
            .map_err(&failed)?;
        file.persist_noclobber(path).map_err(|refused| match refused.error.kind() {
            ErrorKind::AlreadyExists => RepairError::WouldOverwrite(path.into()),
            _ => failed(refused.error),
        })?;
        if cfg!(unix) {
            File::open(folder).and_then(|folder| folder.sync_all()).map_err(&failed)?;
        }
        Ok(())
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        let unreadable = RepairError::file("read", path);
        let refusal = |reason: &str| Err(RepairError::bad_file(path, reason));
        let mut file = BufReader::new(File::open(path).map_err(&unreadable)?);
        let mut start = Vec::new();
        (&mut file).take(HEADER_BYTES).read_to_end(&mut start).map_err(&unreadable)?;
        let header = start.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        let mut body = start[header.len()..].to_vec();
        let header = String::from_utf8_lossy(header);
        let words: Vec<_> = header.trim_start_matches('\u{feff}').split_whitespace().collect();
        match words[..] {
            [] => refusal("it is empty, or begins with an empty line"),
            [MAGIC, VERSION, ..] => {
                file.read_to_end(&mut body).map_err(&unreadable)?;
                if words[2..] != [checksum(&body)] {
                    return refusal("it is cut short, damaged or edited");
                }
                serde_json::from_slice(&body).map_err(|error| RepairError::bad_file(path, error))
            }
            [MAGIC, version, ..] => {
                refusal(&format!("it has format {version}, and this version reads {VERSION}"))
            }
            _ => refusal("it is not an undo file, or no longer in UTF-8"),
        }
    }
}

/// White space is left out, since mail, editors and Git change it in a text file.
fn checksum(body: &[u8]) -> String {
    let content: Vec<u8> = body.iter().copied().filter(|it| !it.is_ascii_whitespace()).collect();
    format!("{:016x}", xxh3_64(&content))
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(text)?).map(Self).map_err(D::Error::custom)
    }
}
