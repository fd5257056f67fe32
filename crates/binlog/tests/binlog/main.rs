//! Every format, against the parquet crate's Arrow layer, Milvus's own files, and damaged ones.

mod bad_files;
mod fixture;
mod fuzz;
mod inserts;
mod samples;
mod small_logs;
