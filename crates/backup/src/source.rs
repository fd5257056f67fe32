//! A backup or a dump, which can be read again and again.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use segmeta_kv::{Entry, Revision};

use crate::{BackupError, Result, dump, format};

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Where an entry of a file came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Scan,
    /// It replaces any earlier entry of its key.
    Change,
}

pub(crate) type Visit<'v> = &'v mut dyn FnMut(Entry<'_>, Origin) -> Result<()>;

pub(crate) struct Source {
    pub(crate) path: PathBuf,
    file: File,
    kind: Kind,
}

enum Kind {
    Backup { root: String },
    Dump { start: usize },
}

impl Source {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let refusal = |reason: &str| Err(BackupError::bad_file(&path, reason));
        if !path.metadata().map_err(BackupError::file("read", &path))?.is_file() {
            return refusal("it is not a regular file");
        }
        let file = File::open(&path).map_err(BackupError::file("read", &path))?;
        let start = first_bytes(&file).map_err(BackupError::file("read", &path))?;
        let text = start.trim_prefix(UTF8_MARK);
        let kind = match text.trim_ascii_start() {
            _ if start.is_empty() => return refusal("it is empty"),
            _ if format::MAGIC.starts_with(&start) => {
                Kind::Backup { root: format::verify(&file, &path)? }
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
                return refusal(
                    "it is UTF-16, as PowerShell's `>` writes; save it as UTF-8, for example with \
                     `Get-Content OLD | Set-Content -Encoding utf8 NEW`",
                );
            }
            [] | [b'{', ..] => Kind::Dump { start: start.len() - text.len() },
            _ => {
                return refusal(&format!(
                    "it is neither a backup nor the output of {}",
                    dump::COMMAND
                ));
            }
        };
        Ok(Self { path, file, kind })
    }

    /// The root path of a backup. A dump has none, and may hold several.
    pub(crate) fn root(&self) -> Option<&str> {
        match &self.kind {
            Kind::Backup { root } => Some(root),
            Kind::Dump { .. } => None,
        }
    }

    /// Visits every entry. They can be trusted only if this succeeds.
    pub(crate) fn read(&mut self, visit: Visit<'_>) -> Result<Revision> {
        match self.kind {
            Kind::Backup { .. } => format::read(&self.file, &self.path, visit),
            Kind::Dump { start } => {
                let start = SeekFrom::Start(start as u64);
                self.file.seek(start).map_err(BackupError::file("read", &self.path))?;
                dump::read(&self.file, &self.path, visit)
            }
        }
    }
}

/// Enough of a file to tell what it is.
pub(crate) fn first_bytes(file: &File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
