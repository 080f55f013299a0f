//! Decides which addresses a download may connect to.
//!
//! A notice names its own URL. Without this guard, whoever can publish a notice could make a node
//! call the services of its own machine and network, which trust their callers. A download may go
//! to public addresses, to addresses as near as the feed's broker, and to those in `allow_hosts`.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Url};
use tokio::net::lookup_host;
use tokio::sync::OnceCell;
use towpath_config::{AllowedHost, BrokerConfig};
use towpath_http::HttpClients;
use towpath_runtime::lock;
use towpath_wire::{Cause, cause};

/// From where an address can be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum AddressZone {
    Public,
    Private,
    Loopback,
    /// The metadata services of clouds count as link-local, whatever their address.
    LinkLocal,
}

impl AddressZone {
    fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            // Linux takes 0.0.0.0 for this machine.
            [0 | 127, ..] => Self::Loopback,
            // After the link-local range come the metadata services of Alibaba, Azure and Oracle.
            [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => {
                Self::LinkLocal
            }
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Self::Private,
            // Carrier-grade NAT, protocol assignments, benchmarking, multicast and reserved.
            [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..] => {
                Self::Private
            }
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let embedded =
            |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            // IPv4-compatible and IPv4-mapped. `::` and `::1` fall into 0.0.0.0/8.
            [0, 0, 0, 0, 0, 0 | 0xffff, high, low] => embedded(high, low),
            // NAT64, and 6to4.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            // The link-local range, and the metadata service of AWS.
            [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] => Self::LinkLocal,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Private,
        }
    }

    /// Whether a feed whose broker is in this zone may download from the `other`.
    fn may_reach(self, other: Self) -> bool {
        other == Self::Public || other == self || (other == Self::Private && self != Self::Public)
    }

    fn as_cause(self) -> Cause {
        match self {
            Self::Public => cause!("zone-public", "public"),
            Self::Private => cause!("zone-private", "private"),
            Self::Loopback => cause!("zone-loopback", "loopback"),
            Self::LinkLocal => cause!("zone-link-local", "link-local"),
        }
    }
}

/// What the downloads of one feed may connect to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct AddressPolicy {
    /// The hosts of the broker that the notices come from.
    broker_hosts: Vec<String>,
    allowed: Vec<AllowedHost>,
}

impl AddressPolicy {
    pub(crate) fn new(broker: &BrokerConfig, allowed: &[AllowedHost]) -> Self {
        let broker_hosts = match broker {
            BrokerConfig::Embedded => vec![Ipv4Addr::LOCALHOST.to_string()],
            BrokerConfig::Rabbit { urls, .. } => {
                urls.iter().map(|url| host_of(url).to_owned()).collect()
            }
        };
        Self {
            broker_hosts,
            allowed: allowed.to_vec(),
        }
    }

    fn allows(&self, host: &str, address: IpAddr, broker: AddressZone) -> bool {
        let matches = |allowed: &AllowedHost| match allowed {
            AllowedHost::Name(name) => name.eq_ignore_ascii_case(host.trim_end_matches('.')),
            AllowedHost::Network(network) => network.contains(&address.to_canonical()),
        };
        broker.may_reach(AddressZone::of(address)) || self.allowed.iter().any(matches)
    }
}

/// The error for a host that the policy does not allow. It does not state the address, because it
/// may end up in a receipt.
#[derive(Debug, thiserror::Error)]
#[error("{}", forbidden(*.0))]
pub(crate) struct ForbiddenAddress(AddressZone);

fn forbidden(zone: AddressZone) -> Cause {
    cause!(
        "address-forbidden",
        "it has a {zone} address; if files may be fetched from there, add the host to `allow_hosts`",
        zone = zone.as_cause()
    )
}

/// Applies a [`AddressPolicy`]. It is the client's DNS resolver, so the addresses that it checks
/// are the very ones that are then connected to.
#[derive(Clone)]
pub(crate) struct AddressGuard {
    policy: Arc<AddressPolicy>,
    broker_zone: Arc<OnceCell<AddressZone>>,
}

impl AddressGuard {
    fn new(policy: AddressPolicy) -> Self {
        Self {
            policy: Arc::new(policy),
            broker_zone: Arc::default(),
        }
    }

    /// Call this before each request. A client uses no resolver for a URL that has an IP address.
    pub(crate) async fn check(&self, url: &Url) -> Result<(), ForbiddenAddress> {
        match host_of(url).parse() {
            Ok(address) => self.admit("", address).await,
            Err(_) => Ok(()),
        }
    }

    async fn admit(&self, host: &str, address: IpAddr) -> Result<(), ForbiddenAddress> {
        // The first test spares the lookup of the broker's name for most addresses.
        let is_allowed = self.policy.allows(host, address, AddressZone::Public)
            || self.policy.allows(host, address, self.broker_zone().await);
        if is_allowed {
            Ok(())
        } else {
            Err(ForbiddenAddress(AddressZone::of(address)))
        }
    }

    /// A broker whose name cannot be resolved counts as public until it can.
    async fn broker_zone(&self) -> AddressZone {
        let look_up = async || {
            let mut zones = Vec::new();
            for host in &self.policy.broker_hosts {
                let addresses = lookup_host((host.as_str(), 0)).await.into_iter().flatten();
                zones.extend(addresses.map(|found| AddressZone::of(found.ip())));
            }
            zones.into_iter().reduce(least_trusted).ok_or(())
        };
        self.broker_zone
            .get_or_try_init(look_up)
            .await
            .copied()
            .unwrap_or(AddressZone::Public)
    }
}

/// Beyond this number, the cache of clients is emptied.
const MAX_CLIENTS: usize = 1024;

/// A cache of HTTP clients, by certificate pin and policy. No two policies share a connection.
#[derive(Default)]
pub(crate) struct GuardedClients(Mutex<HashMap<(Option<String>, AddressPolicy), GuardedClient>>);

/// An HTTP client with the guard that is its resolver.
#[derive(Clone)]
pub(crate) struct GuardedClient {
    pub(crate) client: Client,
    pub(crate) guard: AddressGuard,
}

impl GuardedClients {
    pub(crate) fn get(
        &self,
        clients: &HttpClients,
        url: &Url,
        pin: Option<&str>,
        policy: AddressPolicy,
    ) -> anyhow::Result<GuardedClient> {
        let key = (HttpClients::pin_for(url.as_str(), pin), policy);
        let mut known = lock(&self.0);
        if let Some(client) = known.get(&key) {
            return Ok(client.clone());
        }
        if known.len() >= MAX_CLIENTS {
            known.clear();
        }
        let guard = AddressGuard::new(key.1.clone());
        let client = clients
            .builder(key.0.clone())?
            .dns_resolver(guard.clone())
            .build()?;
        Ok(known
            .entry(key)
            .or_insert(GuardedClient { client, guard })
            .clone())
    }
}

/// The zone to assume for a broker that has an address in each of these two.
fn least_trusted(one: AddressZone, other: AddressZone) -> AddressZone {
    match (one, other) {
        _ if one == other => one,
        (AddressZone::Public, _) | (_, AddressZone::Public) => AddressZone::Public,
        _ => AddressZone::Private,
    }
}

impl Resolve for AddressGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found: Vec<SocketAddr> = lookup_host((name.as_str(), 0)).await?.collect();
            let mut admitted = Vec::new();
            let mut refusal = None;
            for address in found {
                match guard.admit(name.as_str(), address.ip()).await {
                    Ok(()) => admitted.push(address),
                    Err(forbidden) => refusal = Some(forbidden),
                }
            }
            match refusal {
                Some(forbidden) if admitted.is_empty() => Err(forbidden.into()),
                _ => Ok(Box::new(admitted.into_iter()) as Addrs),
            }
        })
    }
}

/// The URL's host, without the brackets around an IPv6 address.
fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;
    use std::net::TcpListener;

    use super::AddressZone::*;
    use super::*;

    fn policy(broker: &str, allowed: &[AllowedHost]) -> AddressPolicy {
        let urls = vec![format!("amqp://{broker}").parse().unwrap()];
        AddressPolicy::new(
            &BrokerConfig::Rabbit {
                urls,
                quorum: false,
                certificate: None,
            },
            allowed,
        )
    }

    /// Nothing is connected to: the guard only reads these URLs.
    #[tokio::test]
    async fn each_spelling_of_an_address_is_in_its_zone() {
        let cases = [
            (
                Loopback,
                "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 [::1] [::] [::ffff:127.0.0.1]",
            ),
            (
                LinkLocal,
                "169.254.169.254 [::ffff:a9fe:a9fe] [fe80::1] [64:ff9b::a9fe:a9fe] 100.100.100.200",
            ),
            (
                Private,
                "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 [fd12::1] [2002:a00:1::] [::10.0.0.1]",
            ),
            (
                Public,
                "203.0.113.7 172.32.0.1 [2001:db8::1] [::ffff:203.0.113.7] [64:ff9b::cb00:7107]",
            ),
        ];
        let guard = AddressGuard::new(policy("203.0.113.1", &[]));
        for (zone, hosts) in cases {
            for host in hosts.split(' ') {
                let verdict = guard
                    .check(&format!("http://{host}/").parse().unwrap())
                    .await;
                assert_eq!(
                    verdict.err().map_or(Public, |ForbiddenAddress(zone)| zone),
                    zone,
                    "{host}"
                );
            }
        }
    }

    #[test]
    fn the_brokers_zone_and_the_config_open_others() {
        let named = [
            AllowedHost::Name("files".into()),
            AllowedHost::Network("10.1.0.0/16".parse().unwrap()),
        ];
        let cases = [
            // host, address, broker, allowed
            ("", "10.0.0.1", Public, false),
            ("", "10.0.0.1", Private, true),
            ("", "10.0.0.1", Loopback, true),
            ("", "127.0.0.1", Private, false),
            ("", "127.0.0.1", Loopback, true),
            ("", "169.254.169.254", Loopback, false),
            ("", "::ffff:10.1.2.3", Public, true),
            ("files.", "127.0.0.1", Public, true),
            ("files.example.org", "127.0.0.1", Public, false),
        ];
        for (host, address, broker, expected) in cases {
            let allows = policy("unused", &named).allows(host, address.parse().unwrap(), broker);
            assert_eq!(allows, expected, "{host} {address} {broker:?}");
        }
        assert_eq!(least_trusted(Loopback, Public), Public);
    }

    #[tokio::test]
    async fn a_name_is_judged_by_the_address_that_it_resolves_to() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let url: Url = format!("http://localhost:{}/", server.local_addr().unwrap().port())
            .parse()
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("towpath.toml");
        std::fs::write(&file, "node = 'n'").unwrap();
        let clients = HttpClients::new(&towpath_config::Config::load(&file).unwrap()).unwrap();
        let guarded = GuardedClients::default();
        let get = |policy| {
            guarded
                .get(&clients, &url, None, policy)
                .unwrap()
                .client
                .get(url.clone())
                .send()
        };

        let error = anyhow::Error::from(get(policy("203.0.113.1", &[])).await.unwrap_err());
        assert!(error.root_cause().is::<ForbiddenAddress>(), "{error:#}");
        assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

        let server = tokio::net::TcpListener::from_std(server).unwrap();
        let named = [AllowedHost::Name("localhost".into())];
        for policy in [policy("203.0.113.1", &named), policy("localhost", &[])] {
            tokio::select! {
                accepted = server.accept() => drop(accepted.unwrap()),
                answer = get(policy) => panic!("it did not connect: {answer:?}"),
            }
        }
    }
}
