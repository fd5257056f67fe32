//! The cases, one module for each group. All but those in [`operate`] take a
//! [`Stage`](crate::stage::Stage), and so run on any backend.

pub(crate) mod load;
pub(crate) mod memory;
pub(crate) mod operate;
pub(crate) mod reads;
pub(crate) mod writes;
