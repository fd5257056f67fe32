//! Sorts and merges, from files to files and through the metadata.

mod faults;
mod files;
mod fixture;
mod model;
mod s3;
mod scenarios;
mod world;
