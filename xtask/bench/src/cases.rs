//! The cases, one module for each group. Each takes a [`Stage`](crate::stage::Stage), and so runs on
//! any backend.

pub(crate) mod load;
pub(crate) mod memory;
pub(crate) mod reads;
pub(crate) mod writes;
