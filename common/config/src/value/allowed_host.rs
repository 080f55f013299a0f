//! `allow_hosts`: hosts from which a subscription may download although their address is not
//! public.

use std::net::IpAddr;

use ipnet::IpNet;
use toml::de::DeValue;
use towpath_wire::{Cause, cause};
use url::Host;

use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};

/// One entry of `allow_hosts`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum AllowedHost {
    /// A host's name in lower case. It is allowed whatever address it has.
    Name(String),
    Network(IpNet),
}

impl FromToml for AllowedHost {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        fn expected_format() -> Cause {
            cause!(
                "config-host",
                "write a host's name, an address or a network, without a scheme or port, \
            as in ['files.example.org', '10.1.2.3', '192.168.0.0/16']"
            )
        }

        parse_text(value, |text| {
            let text = text.trim();
            if let Ok(network) = text
                .parse::<IpNet>()
                .or(text.parse::<IpAddr>().map(IpNet::from))
            {
                return Ok(Self::Network(network));
            }
            let is_plain = |name: &str| {
                name.chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            };
            match Host::parse(text) {
                Ok(Host::Domain(name)) if is_plain(&name) => {
                    Ok(Self::Name(name.trim_end_matches('.').into()))
                }
                Ok(Host::Ipv6(address)) => Ok(Self::Network(IpAddr::from(address).into())),
                _ => Err(expected_format()),
            }
        })
    }
}
