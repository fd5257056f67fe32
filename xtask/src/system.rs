//! Installs programs and libraries from Debian and conda-forge.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

/// A Debian package and why it is needed.
pub(crate) type Package = (&'static str, &'static str);

pub(crate) const ROCKSDB: &[Package] =
    &[("libclang-dev", "generates the RocksDB bindings"), ("g++", "links RocksDB")];

pub(crate) const ETCD: &[Package] = &[
    ("protobuf-compiler", "generates the etcd client"),
    ("libprotobuf-dev", "has the files that protoc includes"),
    ("etcd-server", "is what the etcd tests run against"),
    ("etcd-client", "has the etcdctl that the runbook is tested with"),
];

pub(crate) const PYTHON: &[Package] = &[("python3-venv", "makes Python's virtual environments")];

pub(crate) const MILVUS: &[Package] = &[
    ("etcd-client", "lists and dumps Milvus's keys"),
    ("util-linux", "has unshare, which keeps Milvus off the network"),
    ("mount", "gives Milvus its folders"),
];

/// Installs those of `packages` that are missing, or says how to.
pub(crate) fn install(shell: &Shell, packages: &[Package]) -> Result<()> {
    if !succeeds(shell, "apt-get", &["--version"]) {
        for (name, why) in packages {
            eprintln!("note: no apt-get here; make sure you have the equal of {name} ({why})");
        }
        return Ok(());
    }
    let missing: Vec<&Package> =
        packages.iter().filter(|(name, _)| !is_installed(shell, name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names: Vec<&str> = missing.iter().map(|(name, _)| *name).collect();
    let as_root: &[&str] = if cmd!(shell, "id -u").read()? == "0" {
        &[]
    } else if succeeds(shell, "sudo", &["-n", "true"]) {
        &["sudo", "-n"]
    } else {
        bail!(
            "packages are missing and this user may not install them. Run this, then try again:\n\n    \
             sudo apt-get update && sudo apt-get install --no-install-recommends {}",
            names.join(" ")
        );
    };
    for (name, why) in &missing {
        eprintln!("installing {name}: it {why}");
    }
    cmd!(shell, "env {as_root...} apt-get update -qq").run()?;
    cmd!(shell, "env {as_root...} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends {names...}").run()?;
    Ok(())
}

/// The folder for downloads that outlive a checkout.
pub(crate) fn cache(shell: &Shell) -> Result<PathBuf> {
    let base = match shell.var_os("XDG_CACHE_HOME") {
        Some(base) => PathBuf::from(base),
        None => std::env::home_dir().context("no home folder; set XDG_CACHE_HOME")?.join(".cache"),
    };
    Ok(base.join("segmeta"))
}

/// Tries to install `package` into `prefix`, and leaves a file named `complete` there if it could.
pub(crate) fn from_conda_forge(shell: &Shell, package: &str, prefix: &Path) -> Result<bool> {
    if !succeeds(shell, "micromamba", &["--version"]) {
        eprintln!("note: with micromamba installed, a prebuilt {package} would take seconds");
        return Ok(false);
    }
    eprintln!("installing conda-forge's {package} into {}", prefix.display());
    shell.remove_path(prefix)?;
    let create = cmd!(
        shell,
        "micromamba create --yes --quiet --prefix {prefix} --override-channels --channel conda-forge {package}"
    );
    let fetched = create.run().is_ok();
    if fetched {
        shell.write_file(prefix.join("complete"), "")?;
    }
    Ok(fetched)
}

fn is_installed(shell: &Shell, name: &str) -> bool {
    let format = "${db:Status-Status}";
    let status =
        cmd!(shell, "dpkg-query --show --showformat {format} {name}").ignore_stderr().read();
    status.is_ok_and(|status| status == "installed")
}

/// Whether `program` exists and exits with success.
pub(crate) fn succeeds(shell: &Shell, program: &str, arguments: &[&str]) -> bool {
    let command = cmd!(shell, "{program} {arguments...}");
    command.quiet().ignore_stdout().ignore_stderr().run().is_ok()
}
