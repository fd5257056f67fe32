//! The command line.

use std::path::PathBuf;

use clap::{Arg, Args, Parser, Subcommand};
use segmeta_model::SegmentId;

use crate::output::Format;
use crate::{change, show, watch};

/// Inspects, checks, backs up and repairs the metadata of Milvus or segmeta.
#[derive(Parser)]
#[command(name = "segmeta", version)]
#[command(after_help = "Exit status: 0 fine, 1 `check` found errors, 2 could not do it.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Sum up the store on one screen
    Status,
    /// List records, sorted by id
    Show(show::Show),
    /// Show a segment's ancestors and descendants
    Lineage {
        /// The segment's id
        segment: SegmentId,
        /// Print a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Print changes as they happen
    Watch(watch::Watch),
    /// Find damage in the metadata and, given --objects, in the files
    Check,
    /// Save every key under the root path
    Backup {
        /// The file to write
        file: PathBuf,
    },
    /// Fill an empty root path from a backup or an etcdctl dump
    Restore {
        /// A backup, or the output of `etcdctl get --prefix "" -w json`
        file: PathBuf,
    },
    /// Plan garbage collection; with --run, do it
    Gc(change::Gc),
    /// Plan repairs; with --run, make them
    Repair(change::Repair),
    /// Plan sorting segments by primary key; with --run, do it
    Sort(change::Sort),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

// Addresses are plain text here and no variable's value is shown: clap would echo a password.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
#[command(mut_args = |option| unless_empty(option).global(true).hide_env_values(true))]
pub(crate) struct Options {
    /// A RocksDB directory, etcd://HOST:PORT[,HOST:PORT], or a backup or dump to read
    #[arg(long, env = "SEGMETA_STORE")]
    pub(crate) store: Option<PathBuf>,
    /// Milvus's etcd.rootPath
    #[arg(long, env = "SEGMETA_ROOT_PATH", default_value = segmeta_store::DEFAULT_ROOT)]
    pub(crate) root_path: String,
    /// The folder that holds insert_log: a directory or s3://BUCKET/PREFIX
    #[arg(long, env = "SEGMETA_OBJECTS")]
    pub(crate) objects: Option<PathBuf>,
    /// How to print
    #[arg(long, env = "SEGMETA_FORMAT", default_value = "table", ignore_case = true)]
    pub(crate) format: Format,
    /// The etcd user
    #[arg(long, env = "SEGMETA_USER")]
    pub(crate) user: Option<String>,
    /// That user's password; prefer the variable, as others can see arguments
    #[arg(long, env = "SEGMETA_PASSWORD", allow_hyphen_values = true)]
    pub(crate) password: Option<String>,
    /// Reach etcd over TLS, trusting the system's authorities; any --tls-* option implies it
    #[arg(long, env = "SEGMETA_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) tls: bool,
    /// The authority that signed etcd's certificate (PEM)
    #[arg(long, env = "SEGMETA_TLS_CA", value_name = "FILE")]
    pub(crate) tls_ca: Option<PathBuf>,
    /// This client's certificate (PEM)
    #[arg(long, env = "SEGMETA_TLS_CERT", value_name = "FILE")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, env = "SEGMETA_TLS_KEY", value_name = "FILE")]
    pub(crate) tls_key: Option<PathBuf>,
    /// The name in etcd's certificate, if it is not the host's
    #[arg(long, env = "SEGMETA_TLS_SERVER_NAME", value_name = "NAME")]
    pub(crate) tls_server_name: Option<String>,
    /// The address of an S3 service other than Amazon's, such as MinIO
    #[arg(long, env = "SEGMETA_S3_ENDPOINT", value_name = "URL")]
    pub(crate) s3_endpoint: Option<String>,
    /// The bucket's region
    #[arg(long, env = "SEGMETA_S3_REGION", value_name = "REGION")]
    pub(crate) s3_region: Option<String>,
}

/// Scripts and container manifests often set a variable to nothing in order to unset it.
fn unless_empty(option: Arg) -> Arg {
    match option.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => option.env(None),
        _ => option,
    }
}
