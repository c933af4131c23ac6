//! Mutual TLS from one directory: an authority, and one certificate that every service shows.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::peer::CONNECT_TIMEOUT;

/// The name in every certificate, so that a service works at any address.
const SERVER_NAME: &str = "arcade-dqn";
const AUTHORITY: &str = "ca.pem";
const CERTIFICATE: &str = "cert.pem";
const KEY: &str = "key.pem";

#[derive(Clone)]
pub struct Tls {
    authority: Certificate,
    identity: Identity,
}

impl Tls {
    pub fn read(dir: &Path) -> Result<Self> {
        let read = |name| {
            let path = dir.join(name);
            fs::read(&path)
                .with_context(|| format!("cannot read {} (`dqn keygen DIR` makes the TLS files)", path.display()))
        };
        let tls = Self {
            authority: Certificate::from_pem(read(AUTHORITY)?),
            identity: Identity::from_pem(read(CERTIFICATE)?, read(KEY)?),
        };
        let usable = tonic::transport::Server::builder().tls_config(tls.server());
        usable.with_context(|| format!("the TLS files in {} are damaged or do not belong together", dir.display()))?;
        Ok(tls)
    }

    pub(crate) fn server(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.identity.clone())
            .client_ca_root(self.authority.clone())
            .timeout(CONNECT_TIMEOUT)
    }

    pub(crate) fn client(&self) -> ClientTlsConfig {
        let config = ClientTlsConfig::new().domain_name(SERVER_NAME).timeout(CONNECT_TIMEOUT);
        config.identity(self.identity.clone()).ca_certificate(self.authority.clone())
    }
}

/// Makes the TLS files, and says whether it did: a set that is already there is kept.
/// The authority's own key is thrown away, so nothing else can ever be signed with it.
pub fn generate_keys(dir: &Path) -> Result<bool> {
    let _lock = dqn_store::lock_dir(dir)?;
    if dir.join(KEY).exists() {
        return Tls::read(dir).map(|_| false);
    }
    let pending = dir.join("key.pem.pending");
    let foreign = !pending.exists() && [AUTHORITY, CERTIFICATE].iter().any(|name| dir.join(name).exists());
    ensure!(!foreign, "{} holds certificates but no {KEY}; choose another directory", dir.display());

    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "arcade-dqn authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let key = KeyPair::generate()?;
    let mut service = CertificateParams::new([SERVER_NAME.to_owned()])?;
    service.distinguished_name.push(DnType::CommonName, SERVER_NAME);
    service.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let certificate = service.signed_by(&key, &authority)?;

    // The key takes its name last, so that an interrupted call can be told from a finished one.
    dqn_store::write_private(&pending, key.serialize_pem().as_bytes())?;
    dqn_store::write_atomic(&dir.join(AUTHORITY), authority.pem().as_bytes())?;
    dqn_store::write_atomic(&dir.join(CERTIFICATE), certificate.pem().as_bytes())?;
    fs::rename(pending, dir.join(KEY))?;
    Ok(true)
}
