//! Rows and deletes on their way in: allocating, sealing and flushing.

mod allocate;
mod report;
mod row_size;
mod seal;

pub use report::DeleteReport;
pub use row_size::estimate_row_size;
pub use seal::Tick;
