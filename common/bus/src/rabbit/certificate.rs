//! Loads the TLS certificate that a node shows to its broker, and explains what can be wrong with
//! it.

use std::fs::File;
use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
use std::io::Read;
use std::path::{Path, PathBuf};

use lapin::ErrorKind;
use lapin::protocol::AMQPSoftError;
use lapin::tcp::OwnedIdentity;
use rustls::AlertDescription;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use towpath_wire::{Cause, cause};
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

use super::amqp;
use crate::BusError;

/// No real chain of certificates is larger than this.
const MAX_FILE_SIZE: u64 = 1 << 20;

/// The PEM files of a node's certificate and key, which may be the same file. They are read for
/// each new connection, so a renewal needs no restart.
#[derive(Clone)]
pub struct ClientCertificate {
    /// The node's certificate, and after it those of any intermediate authorities.
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl ClientCertificate {
    /// Reads and checks both files. No error quotes their contents, since either may hold the key.
    pub(super) async fn load(&self) -> Result<OwnedIdentity, BusError> {
        let files = self.clone();
        let loaded = tokio::task::spawn_blocking(move || files.read_and_check()).await;
        loaded.map_err(|_| BusError(cause!("node-stopping", "the node is stopping")))?
    }

    fn read_and_check(&self) -> Result<OwnedIdentity, BusError> {
        let chain_pem = read_pem_file("broker_cert", &self.chain)?;
        let key_pem = read_pem_file("broker_key", &self.key)?;
        let bad_chain = |why: Cause| {
            BusError(cause!(
                "broker-cert-unusable",
                "broker_cert {path} {why}",
                path = self.chain.display(),
                why
            ))
        };
        let bad_key = |why: Cause| {
            BusError(cause!(
                "broker-key-unusable",
                "broker_key {path} {why}",
                path = self.key.display(),
                why
            ))
        };

        let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain_pem)
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        check_leaf(chain.first()).map_err(bad_chain)?;
        let key = PrivateKeyDer::from_pem_slice(&key_pem).map_err(|_| {
            bad_key(cause!(
                "key-not-pem",
                "holds no PEM private key without a passphrase; `openssl pkey` converts a key to that"
            ))
        })?;
        match CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()) {
            Ok(_) => Ok(OwnedIdentity::PKCS8 {
                pem: chain_pem,
                key: key_pem,
            }),
            Err(rustls::Error::InconsistentKeys(_)) => Err(bad_key(cause!(
                "key-of-other-certificate",
                "is not the key of the first certificate in {path}; name the two files that belong together",
                path = self.chain.display()
            ))),
            Err(rustls::Error::InvalidCertificate(why)) => Err(bad_chain(cause!(
                "certificate-unusable",
                "cannot be used ({why}); have a new one issued",
                why
            ))),
            Err(_) => Err(bad_key(cause!(
                "key-unusable",
                "cannot be used; take an ECDSA or Ed25519 key, or RSA with 2,048 bits or more"
            ))),
        }
    }
}

fn read_pem_file(setting: &str, file: &Path) -> Result<Vec<u8>, BusError> {
    let mut bytes = Vec::new();
    match File::open(file).and_then(|opened| opened.take(MAX_FILE_SIZE).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(BusError(cause!(
            "cannot-read-setting-file",
            "cannot read {setting} {path}: {why}; check the path, and that the node's user may read it",
            setting,
            path = file.display(),
            why = error
        ))),
    }
}

/// Checks the node's own certificate. The error is the rest of a sentence that starts with the
/// file's name.
fn check_leaf(leaf: Option<&CertificateDer>) -> Result<(), Cause> {
    let Some((_, leaf)) = leaf.and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok())
    else {
        return Err(cause!(
            "certificate-not-pem",
            "holds no PEM certificate; `openssl x509` or `openssl pkcs12` converts one to that"
        ));
    };
    let validity = leaf.validity();
    let now = ASN1Time::now();
    if validity.not_after < now {
        return Err(cause!(
            "certificate-expired",
            "expired on {time}; put a renewed certificate in its place",
            time = validity.not_after
        ));
    }
    if now < validity.not_before {
        return Err(cause!(
            "certificate-not-yet-valid",
            "is not valid before {time}; check this machine's clock",
            time = validity.not_before
        ));
    }
    if leaf.version() != X509Version::V3 {
        return Err(cause!(
            "certificate-version",
            "is not of X.509 version 3; have it issued with an extension, such as \
                    extendedKeyUsage=clientAuth"
        ));
    }
    Ok(())
}

/// Explains a failed TLS connection, if a client certificate or the lack of one is the likely
/// cause.
pub(super) fn explain_refusal(
    error: &lapin::Error,
    has_certificate: bool,
    is_certificate_login: bool,
) -> Option<BusError> {
    if is_certificate_login && amqp::has_code(error, AMQPSoftError::ACCESSREFUSED) {
        return Some(BusError(cause!(
            "broker-certificate-login-refused",
            "the broker refused the login by certificate (ACCESS_REFUSED); check that it has a user with the \
             certificate's name, and its `ssl_cert_login_from`"
        )));
    }
    let ErrorKind::IOError(io_error) = error.kind() else {
        return None;
    };
    let (fault, advice) = fault_and_advice(has_certificate);
    let tls_error = io_error.get_ref().and_then(|inner| inner.downcast_ref());
    if let Some(rustls::Error::AlertReceived(alert)) = tls_error {
        let why = cause!(
            "tls-alert",
            "{fault} ({alert}); {advice}",
            fault,
            alert = format!("{alert:?}"),
            advice
        );
        return is_about_certificate(*alert).then_some(BusError(why));
    }
    // A closed connection may have the same cause: a reset can overtake the broker's alert, and
    // RabbitMQ gives no reason when it does not offer a login mechanism.
    if !matches!(
        io_error.kind(),
        ConnectionAborted | ConnectionReset | BrokenPipe
    ) {
        return None;
    }
    let mut why = cause!(
        "broker-hung-up",
        "the broker hung up without a reason; see its log. If {fault}, {advice}",
        fault,
        advice
    );
    if is_certificate_login {
        why = cause!(
            "certificate-login-needs-plugin",
            "{why}. A login by certificate also needs the plugin rabbitmq_auth_mechanism_ssl, \
                and EXTERNAL among its `auth_mechanisms`",
            why
        );
    }
    Some(BusError(why))
}

/// What the broker has probably objected to, and what the user can do about it.
fn fault_and_advice(has_certificate: bool) -> (Cause, Cause) {
    if has_certificate {
        let fault = cause!(
            "broker-refused-certificate",
            "the broker refused the certificate in `broker_cert`"
        );
        let advice = cause!(
            "check-client-certificate",
            "check that the broker trusts its authority, and that it is for clients and not revoked"
        );
        (fault, advice)
    } else {
        let fault = cause!(
            "broker-wants-certificate",
            "the broker wants a client certificate"
        );
        let advice = cause!(
            "set-client-certificate",
            "set `broker_cert` and `broker_key`"
        );
        (fault, advice)
    }
}

fn is_about_certificate(alert: AlertDescription) -> bool {
    use AlertDescription::*;
    // TLS 1.2 has no alert for a missing certificate, and uses HandshakeFailure.
    matches!(
        alert,
        BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateRevoked
            | CertificateUnknown
            | HandshakeFailure
            | UnknownCA
            | UnsupportedCertificate
    )
}
