//! The certificate of a listener: the user's files, or one that the node makes for itself.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use axum_server::tls_rustls::RustlsConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use towpath_config::TlsConfig;
use towpath_platform::private;
use towpath_wire::cause;

use crate::pinning::pin_of;

pub(super) struct ServerTls {
    pub(super) config: RustlsConfig,
    /// Only the node's own certificate has a pin. A user's is trusted through its authority.
    pub(super) pin: Option<String>,
}

/// Returns `None` for plain HTTP. The node's own certificate and key lie in `own_certificate`.
pub(super) async fn load(
    settings: &TlsConfig,
    own_certificate: &Path,
) -> Result<Option<ServerTls>> {
    match settings {
        TlsConfig::Off => Ok(None),
        TlsConfig::Files { certificate, key } => {
            let config = read_config(certificate, key).await?;
            Ok(Some(ServerTls { config, pin: None }))
        }
        TlsConfig::OwnCertificate => {
            let pin = ensure_certificate(own_certificate).with_context(|| {
                cause!(
                    "cannot-make",
                    "cannot make {path}",
                    path = own_certificate.display()
                )
            })?;
            let config = read_config(own_certificate, own_certificate).await?;
            Ok(Some(ServerTls {
                config,
                pin: Some(pin),
            }))
        }
    }
}

pub(super) async fn read_config(certificate: &Path, key: &Path) -> Result<RustlsConfig> {
    let config = RustlsConfig::from_pem_chain_file(certificate, key)
        .await
        .with_context(|| {
            cause!(
                "cannot-use-certificate",
                "cannot use the PEM certificate {certificate} with the key {key}",
                certificate = certificate.display(),
                key = key.display()
            )
        })?;
    // HTTP/2 would put all downloads of a subscriber into one connection, and so onto one core.
    let mut settings = (*config.get_inner()).clone();
    settings.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(RustlsConfig::from_config(settings.into()))
}

/// Makes a self-signed certificate unless there is one, so that the pin stays the same. Returns the pin.
fn ensure_certificate(path: &Path) -> Result<String> {
    if !path.try_exists()? {
        let made = rcgen::generate_simple_self_signed(["towpath".to_owned()])?;
        let draft = path.with_extension("new");
        let mut file = private::create_file(&draft)?;
        write!(
            file,
            "{}{}",
            made.cert.pem(),
            made.signing_key.serialize_pem()
        )?;
        file.sync_all()?;
        std::fs::rename(draft, path)?;
    }
    Ok(pin_of(&CertificateDer::from_pem_file(path)?))
}
