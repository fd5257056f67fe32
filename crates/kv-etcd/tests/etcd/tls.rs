//! TLS and mutual TLS.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use segmeta_kv_etcd::Tls;
use tempfile::TempDir;

use crate::support::*;

struct Authority(CertifiedIssuer<'static, KeyPair>, TempDir);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self(issuer, TempDir::new().unwrap())
    }

    /// A certificate and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn trusted(&self) -> Tls {
        Tls::default().authority(self.0.pem())
    }

    fn serve(&self, name: &str, is_mutual: bool) -> Etcd {
        let file = |flag: &str, pem: String| {
            let path = self.1.path().join(flag);
            std::fs::write(&path, pem).unwrap();
            format!("--{flag}={}", path.display())
        };
        let (certificate, key) = self.issue(name);
        let mut flags = vec![file("cert-file", certificate), file("key-file", key)];
        if is_mutual {
            flags.extend([file("trusted-ca-file", self.0.pem()), "--client-cert-auth".into()]);
        }
        Etcd::start_with(1, &Vec::from_iter(flags.iter().map(String::as_str)))
    }
}

/// It would retry for ever, so an error shows that it did not.
async fn attempt(endpoints: Vec<String>, tls: Tls) -> Result<EtcdKv, KvError> {
    soon(EtcdKv::connect(config(endpoints).tls(tls).retry_for(Duration::MAX))).await
}

async fn assert_usable(kv: EtcdKv) {
    let follower = builder().follow(kv.clone()).await.unwrap();
    let owner = builder().open(kv).await.unwrap();
    mark(&owner, [1], "private").await.unwrap();
    until_equal(&follower, &owner).await;
}

#[tokio::test]
async fn the_server_must_have_the_right_authority_and_name() {
    let authority = Authority::new();
    let etcd = authority.serve("etcd.test", false);
    let named = |tls: Tls| tls.server_name("etcd.test");
    assert_usable(attempt(etcd.endpoints(), named(authority.trusted())).await.unwrap()).await;
    for tls in [named(Authority::new().trusted()), authority.trusted()] {
        assert_matches!(attempt(etcd.endpoints(), tls).await, Err(KvError::Denied(_)));
    }
}

#[tokio::test]
async fn mutual_tls_needs_a_certificate_from_the_authority() {
    let authority = Authority::new();
    let etcd = authority.serve("127.0.0.1", true);
    let with =
        |(certificate, key): (String, String)| authority.trusted().identity(certificate, key);
    let endpoints = vec![format!("https://{}", etcd.endpoints()[0])];
    assert_usable(attempt(endpoints, with(authority.issue("client"))).await.unwrap()).await;
    for tls in [authority.trusted(), with(Authority::new().issue("client"))] {
        // Which of the two it is depends on whether the server's alert beats its reset.
        let settings = etcd.config().tls(tls).retry_for(Duration::ZERO);
        assert_matches!(
            EtcdKv::connect(settings).await,
            Err(KvError::Denied(why) | KvError::Unreachable(why)) if why.to_lowercase().contains("certificate")
        );
    }
}

#[tokio::test]
async fn a_member_with_a_bad_certificate_is_passed_over() {
    let (right, wrong) = (Authority::new(), Authority::new());
    let (bad, good) = (wrong.serve("127.0.0.1", false), right.serve("127.0.0.1", false));
    let endpoints = [bad.endpoints(), good.endpoints()].concat();
    assert_usable(attempt(endpoints, right.trusted()).await.unwrap()).await;
}

#[tokio::test]
async fn a_key_is_never_shown_even_if_it_is_malformed() {
    let authority = Authority::new();
    let etcd = authority.serve("127.0.0.1", true);
    let (certificate, key) = authority.issue("client");
    let secret = key.lines().nth(1).unwrap();
    let as_numbers = format!("{:?}", secret.as_bytes());
    for key in [key.clone(), key.replace('\n', ""), key.replace("END", "FIN")] {
        let tls = authority.trusted().identity(certificate.clone(), key.clone());
        let settings = etcd.config().tls(tls.clone());
        let result = attempt(etcd.endpoints(), tls).await;
        assert_eq!(result.is_ok(), key.contains("\n-----END"));
        let shown = format!("{settings:?} {result:?}");
        assert!(!shown.contains(secret) && !shown.contains(as_numbers.trim_matches(['[', ']'])));
    }
}
