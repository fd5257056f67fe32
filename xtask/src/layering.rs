//! Checks that each crate depends only on the layers below its own.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::workspace;

const DOMAINS: &[&str] = &[
    "analyze",
    "channel",
    "collection",
    "compaction-task",
    "index",
    "partition-stats",
    "segment",
    "stats-task",
];
const BACKENDS: &[&str] = &["kv-rocksdb", "kv-etcd"];

/// From the bottom up.
const LAYERS: &[&[&str]] = &[
    &["kv", "model"],
    &["store", "binlog", "kv-rocksdb", "kv-etcd"],
    DOMAINS,
    &["coordinator"],
    &["sort", "backup", "repair"],
    &["cli"],
];

/// Crates that would make a domain need a C or C++ compiler, libclang or protoc.
const NATIVE_BUILD_TOOLS: &[&str] = &["cc", "cmake", "bindgen", "prost-build"];

pub(crate) fn check(shell: &Shell) -> Result<()> {
    let mut faults = Vec::new();
    for package in workspace::packages_in(shell, "crates")? {
        let name = short_name(&package).context("a crate's name must begin with segmeta-")?;
        let dependencies = package["dependencies"].as_array().context("no dependencies")?;
        let used = dependencies.iter().filter(|dependency| dependency["kind"] != "dev");
        faults.extend(used.filter_map(short_name).filter_map(|used| fault(name, used)));
    }
    for domain in DOMAINS {
        let tree =
            cmd!(shell, "cargo tree --package segmeta-{domain} --edges normal,build --prefix none")
                .read()?;
        let names = tree.lines().filter_map(|line| line.split(' ').next());
        let tools = names.filter(|name| NATIVE_BUILD_TOOLS.contains(name));
        faults.extend(tools.map(|tool| format!("{domain} needs {tool} to build")));
    }
    ensure!(faults.is_empty(), "the layering is broken:\n  {}", faults.join("\n  "));
    Ok(())
}

fn short_name(package: &Value) -> Option<&str> {
    package["name"].as_str()?.strip_prefix("segmeta-")
}

/// Only the command chooses a backend.
fn fault(user: &str, used: &str) -> Option<String> {
    let layer = |name| LAYERS.iter().position(|layer| layer.contains(&name));
    match (layer(user), layer(used)) {
        (Some(upper), Some(lower))
            if upper > lower && (user == "cli" || !BACKENDS.contains(&used)) =>
        {
            None
        }
        (Some(_), Some(_)) => Some(format!("{user} may not depend on {used}")),
        _ => Some(format!("{user} or {used} has no layer")),
    }
}

#[cfg(test)]
mod tests {
    use super::fault;

    #[test]
    fn only_downward_dependencies_on_no_backend_pass() {
        assert_eq!(fault("segment", "store"), None);
        for (user, used) in
            [("segment", "index"), ("segment", "kv-rocksdb"), ("kv", "store"), ("new", "kv")]
        {
            assert!(fault(user, used).is_some(), "{user} on {used}");
        }
    }
}
