//! What a domain implements, and the parts that it is built from.

mod edit;
mod erased;
mod job;
mod loader;
mod meta_store;
mod table;

pub(crate) use edit::{Draft, DraftWrite, Effect};
pub use edit::{Edit, Order, Tx};
pub(crate) use erased::{AnyDomain, AnyLoader, AnyMemory, Registration};
pub use job::{JobEdit, JobSchema, Life};
pub use loader::{Loader, Reject};
pub use meta_store::{MetaStore, Scope};
pub use table::{Schema, Table, TableLoader};
