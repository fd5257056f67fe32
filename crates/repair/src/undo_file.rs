//! The undo file: a line with its version and the XXH3 of the rest, then JSON with bytes in base64.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::{RepairError, Result};

const MAGIC: &str = "segmeta-undo ";
const VERSION: &str = "1 ";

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
        file.write_all(
            &[MAGIC.as_bytes(), VERSION.as_bytes(), checksum(&body).as_bytes(), &body].concat(),
        )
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
        let (mut file, mut magic, mut rest) =
            (File::open(path).map_err(&unreadable)?, Vec::new(), Vec::new());
        (&file).take(MAGIC.len() as u64).read_to_end(&mut magic).map_err(&unreadable)?;
        if magic != MAGIC.as_bytes() {
            return Err(RepairError::bad_file(path, "it is not an undo file"));
        }
        file.read_to_end(&mut rest).map_err(&unreadable)?;
        let Some(rest) = rest.strip_prefix(VERSION.as_bytes()) else {
            return Err(RepairError::bad_file(path, "this version does not know its format"));
        };
        match rest.split_at_checked(checksum(&[]).len()) {
            Some((sum, body)) if sum == checksum(body).as_bytes() => {
                serde_json::from_slice(body).map_err(|error| RepairError::bad_file(path, error))
            }
            _ => Err(RepairError::bad_file(path, "it is cut short or damaged")),
        }
    }
}

fn checksum(body: &[u8]) -> String {
    format!("{:016x}\n", xxh3_64(body))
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
