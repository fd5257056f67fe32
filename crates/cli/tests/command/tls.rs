use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use segmeta_testkit::Etcd;

use crate::support::{MODERN, Site, assert_has, expect};

/// An etcd named `etcd.test` that demands a certificate, and the PEM files in the site's folder.
fn site_with_mutual_tls() -> Site {
    let mut site = Site::rocksdb();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(site.path("ca.pem"), authority.pem()).unwrap();
    for name in ["etcd.test", "client"] {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap();
        fs::write(site.path(&format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(site.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }
    let flag = |flag: &str, file: &str| format!("--{flag}={}", site.path(file).display());
    let flags = [
        &flag("cert-file", "etcd.test.pem"),
        &flag("key-file", "etcd.test.key"),
        &flag("trusted-ca-file", "ca.pem"),
        "--client-cert-auth",
    ];
    let etcd = Etcd::start_with(1, &flags);
    site.etcd = Some(etcd);
    site
}

#[test]
fn tls_settings_reach_etcd_from_options_and_from_variables() {
    let site = site_with_mutual_tls();
    let (authority, name) = ("--tls-ca ca.pem", "--tls-server-name etcd.test");
    let identity = "--tls-cert client.pem --tls-key client.key";
    let variables = [
        ("SEGMETA_TLS_CA", "ca.pem"),
        ("SEGMETA_TLS_SERVER_NAME", "etcd.test"),
        ("SEGMETA_TLS_CERT", "client.pem"),
        ("SEGMETA_TLS_KEY", "client.key"),
    ];
    expect(site.command("restore").arg(MODERN.path("etcd.json")).envs(variables), 0);
    assert_eq!(site.json(&format!("{authority} show segments {name} {identity}")).len(), 16);

    for (one, other) in [(authority, name), (authority, identity), (name, identity)] {
        site.refuses(&format!("status {one} {other}"), "the store");
    }
    site.refuses("status --tls-ca typo.pem", "--tls-ca");
    let key = fs::read_to_string(site.path("client.key")).unwrap();
    let pasted = expect(site.command("status").envs(variables).env("SEGMETA_TLS_KEY", &key), 2);
    assert_has(&pasted.err, "--tls-key");
    assert!(!pasted.err.contains(key.lines().nth(1).unwrap()));
}
