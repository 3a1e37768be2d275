//! Reads tokens and certificates from their files.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::AccessOptions;
use crate::api::Credentials;
use crate::{Error, crypto, text};

impl AccessOptions {
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let files = [
            &self.token_file,
            &self.admin_token_file,
            &self.tls_cert,
            &self.tls_key,
            &self.tls_client_ca,
        ];
        files.into_iter().flatten().cloned().collect()
    }

    pub(super) fn load(&self) -> Result<(Credentials, Option<Arc<ServerConfig>>), Error> {
        let tokens = |file: &Option<PathBuf>| file.as_deref().map_or(Ok(Vec::new()), read_secrets);
        let (callers, admins) = (tokens(&self.token_file)?, tokens(&self.admin_token_file)?);
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = tls
            .map(|(chain, key)| tls_config(chain, key, self.tls_client_ca.as_deref()))
            .transpose()?;
        Ok((Credentials::new(&callers, &admins, self.tls_client_ca.is_some()), tls.map(Arc::new)))
    }
}

/// A file's lines, without the blank ones. There is at least one.
pub fn read_secrets(path: &Path) -> Result<Vec<String>, Error> {
    let text = File::open(path).and_then(|file| std::io::read_to_string(text::decoded(file)));
    let text = text.map_err(unusable(path))?;
    let secrets: Vec<_> =
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
    if secrets.is_empty() { Err(unusable(path)("it is empty")) } else { Ok(secrets) }
}

fn tls_config(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig, Error> {
    let verifier = match client_ca {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            // Probes have no certificate, so each call checks for one instead of the handshake.
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto::provider())
                .allow_unauthenticated()
                .build()
                .map_err(unusable(path))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    // The parser's own error could quote the key.
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| unusable(key)("no PEM private key can be read"))?;
    let builder = ServerConfig::builder_with_provider(crypto::provider())
        .with_safe_default_protocol_versions();
    let builder = builder.map_err(unusable(chain))?.with_client_cert_verifier(verifier);
    let mut config =
        builder.with_single_cert(certificates(chain)?, secret).map_err(unusable(key))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(path))?;
    if certificates.is_empty() {
        Err(unusable(path)("it holds no PEM certificate"))
    } else {
        Ok(certificates)
    }
}

fn unusable<E: Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |why| Error::Invalid(format!("{}: cannot be used: {why}", path.display()))
}
