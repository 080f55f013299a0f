//! The settings with which a node connects to RabbitMQ.

use url::Url;

use super::certificate::ClientCertificate;

/// Where the brokers are, how to log in, and which type of queue to create.
#[derive(Clone)]
pub struct RabbitOptions {
    /// The brokers to try, in order. They must be nodes of one cluster.
    pub brokers: Vec<Url>,
    /// Whether durable queues are created as quorum queues, and not as classic ones.
    pub quorum: bool,
    /// PEM certificates to trust besides the system's.
    pub trusted_certificates: Option<String>,
    /// Shown to a broker that asks for a certificate. It is also the login if a URL has no
    /// password.
    pub certificate: Option<ClientCertificate>,
    /// The name of this node, which labels its connections and starts its routing keys.
    pub node: String,
    /// Whether the broker is another system's. Towpath's exchanges are then not declared.
    pub is_external: bool,
}
