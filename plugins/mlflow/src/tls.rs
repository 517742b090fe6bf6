//! Which certificates are trusted and shown, by MLflow's own variables.

use std::fs;
use std::sync::Arc;

use orchestrator_plugin_base::Invalid;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use crate::address::variable;

const SERVER: &str = "MLFLOW_TRACKING_SERVER_CERT_PATH";
const CLIENT: &str = "MLFLOW_TRACKING_CLIENT_CERT_PATH";

pub fn configuration() -> Result<TlsConfig, Invalid> {
    let roots = read(SERVER)?.map_or_else(system_roots, |pem| pem.certificates);
    let client = read(CLIENT)?.map(|Pem { certificates, key }| {
        let keyless = || Invalid::new("", format!("the file that {CLIENT} names has no key"));
        key.map(|key| ClientCert::new_with_certs(&certificates, key)).ok_or_else(keyless)
    });
    let is_insecure = variable("MLFLOW_TRACKING_INSECURE_TLS")
        .is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds in seconds")]
    let cryptography = rustls::crypto::ring::default_provider();
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(cryptography))
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(client.transpose()?)
        .disable_verification(is_insecure)
        .build())
}

fn system_roots() -> Vec<Certificate<'static>> {
    let found = rustls_native_certs::load_native_certs().certs;
    found.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

#[derive(Default)]
struct Pem {
    certificates: Vec<Certificate<'static>>,
    key: Option<PrivateKey<'static>>,
}

/// The file that this variable names, if it is set.
fn read(name: &str) -> Result<Option<Pem>, Invalid> {
    let Some(path) = variable(name) else { return Ok(None) };
    let unusable = |why| Invalid::new("", format!("can't use the file that {name} names: {why}"));
    let bytes = fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let mut pem = Pem::default();
    for item in parse_pem(&bytes).map_while(Result::ok) {
        match item {
            PemItem::Certificate(certificate) => pem.certificates.push(certificate),
            PemItem::PrivateKey(key) => pem.key = Some(key),
            _ => {}
        }
    }
    match pem.certificates.is_empty() {
        true => Err(unusable("it has no certificate in PEM format".into())),
        false => Ok(Some(pem)),
    }
}
