//! What can be wrong with a file.

use segmeta_model::FieldId;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("cannot read {file:?}: {fault}")]
    Read {
        /// Its name, as the caller gave it.
        file: String,
        /// What is wrong with it.
        fault: Fault,
    },
    /// A field cannot be stored, or its values do not fit it.
    #[error("cannot write field {field}: {fault}")]
    Write {
        /// The field.
        field: FieldId,
        /// What is wrong.
        fault: Fault,
    },
}

/// The cause of an [`Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The file ends before its contents do.
    #[error("it is truncated")]
    Truncated,
    /// The contents contradict the format or each other.
    #[error("{0}")]
    Malformed(String),
    /// A plugin has encrypted the file.
    #[error("it is encrypted")]
    Encrypted,
    /// The contents are valid, but Milvus does not write such files and we do not read them.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The contents exceed the caller's [`Limits`](crate::Limits), or the format's.
    #[error("it holds more than {limit} {unit}")]
    TooLarge {
        /// The limit.
        limit: usize,
        /// `rows` or `bytes`.
        unit: &'static str,
    },
}

impl Fault {
    pub(crate) fn malformed(reason: impl ToString) -> Self {
        Self::Malformed(reason.to_string())
    }

    pub(crate) fn reading(self, file: &str) -> Error {
        Error::Read { file: file.into(), fault: self }
    }

    pub(crate) fn writing(self, field: FieldId) -> Error {
        Error::Write { field, fault: self }
    }
}

impl From<parquet::errors::ParquetError> for Fault {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::malformed(error)
    }
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}
