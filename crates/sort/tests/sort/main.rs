//! Sorts and merges, from files to files and through the metadata.

mod faults;
mod files;
mod fixture;
mod model;
mod scenarios;
mod world;
