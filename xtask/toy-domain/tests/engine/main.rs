//! The engine's guarantees, shown on a domain from outside and one of our own.

mod commits;
mod failures;
mod feed;
mod following;
mod journal;
mod metering;
mod opening;
mod support;
mod tap;
