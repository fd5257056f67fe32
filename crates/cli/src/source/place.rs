//! What `--store` and the connection settings name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use segmeta_kv_etcd::{EtcdConfig, Tls};

use crate::args::Options;

pub(crate) enum Place {
    Etcd(Box<EtcdConfig>),
    Directory(PathBuf),
    File(PathBuf),
}

impl Place {
    pub(super) fn of(options: &Options) -> Result<Self> {
        let path = options.store.as_ref().filter(|path| !path.as_os_str().is_empty());
        let path = path.context("say which store with --store or SEGMETA_STORE")?;
        let text = path.to_string_lossy();
        match text.split_once("://") {
            Some((scheme, hosts)) if scheme.eq_ignore_ascii_case("etcd") => {
                Ok(Self::Etcd(etcd_config(hosts, options)?.into()))
            }
            Some((scheme, _)) => bail!(
                "--store takes a directory, a file or etcd://HOST:PORT, not {scheme}://; for TLS add --tls"
            ),
            None if path.is_file() => Ok(Self::File(path.clone())),
            None => {
                let port = text.rsplit_once(':').map(|(_, port)| port.parse::<u16>());
                let lower = text.to_ascii_lowercase();
                let is_address = matches!(port, Some(Ok(_)))
                    || ["etcd:", "etcd//"].iter().any(|typo| lower.starts_with(typo));
                ensure!(
                    !is_address || path.exists(),
                    "--store looks like an address; write it as etcd://HOST:PORT"
                );
                Ok(Self::Directory(path.clone()))
            }
        }
    }
}

fn etcd_config(hosts: &str, options: &Options) -> Result<EtcdConfig> {
    ensure!(
        !hosts.contains('@'),
        "give etcd's user with --user and SEGMETA_PASSWORD, not in --store"
    );
    let hosts = hosts
        .split(',')
        .map(|host| host.trim().trim_start_matches("etcd://").trim_end_matches('/'));
    let hosts: Vec<_> = hosts.collect();
    ensure!(
        !hosts.iter().any(|host| host.contains('/')),
        "--store takes etcd://HOST:PORT[,HOST:PORT]; the root goes in --root-path"
    );
    let mut config = EtcdConfig::new(hosts);
    match (&options.user, &options.password) {
        (Some(user), Some(password)) => config = config.user(user, password),
        (None, None) => {}
        _ => bail!("etcd needs both --user and a password (SEGMETA_PASSWORD), or neither"),
    }
    // The path is left out, as it may be the key itself, put there by mistake.
    let read = |option: &str, path: &Path| {
        std::fs::read(path).with_context(|| format!("cannot read the file that {option} names"))
    };
    let mut tls = options.tls.then(Tls::default);
    if let Some(path) = &options.tls_ca {
        tls = Some(tls.unwrap_or_default().authority(read("--tls-ca", path)?));
    }
    match (&options.tls_cert, &options.tls_key) {
        (Some(certificate), Some(key)) => {
            let (certificate, key) = (read("--tls-cert", certificate)?, read("--tls-key", key)?);
            tls = Some(tls.unwrap_or_default().identity(certificate, key));
        }
        (None, None) => {}
        _ => bail!("--tls-cert and --tls-key go together"),
    }
    if let Some(name) = &options.tls_server_name {
        tls = Some(tls.unwrap_or_default().server_name(name));
    }
    Ok(tls.into_iter().fold(config, EtcdConfig::tls))
}

/// Asks who holds RocksDB's lock, without taking it.
#[cfg(unix)]
pub(super) fn lock_holder(directory: &Path) -> Option<String> {
    use rustix::process::{Flock, FlockType, fcntl_getlk};

    let file = std::fs::File::open(directory.join("LOCK")).ok()?;
    let held = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??;
    Some(
        held.pid
            .map_or("segmeta".into(), |pid| format!("segmeta, process {}", pid.as_raw_nonzero())),
    )
}

#[cfg(not(unix))]
pub(super) fn lock_holder(_: &Path) -> Option<String> {
    Some("not known on this system".into())
}
