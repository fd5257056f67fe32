//! `EtcdKv`, and stores on it, against real servers on loopback.

mod auth;
mod errors;
mod limits;
mod milvus;
mod ownership;
mod proxy;
mod scans;
mod support;
mod tls;
