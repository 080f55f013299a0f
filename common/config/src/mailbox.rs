//! `[[mailbox]]`: an address with its four folders, OUT, BAK, IN and ERR.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use towpath_cargo::CargoFormat;
use towpath_wire::{Address, Name, cause};

use crate::reader::{TomlSection, choices};
use crate::value::amount::BoundedSize;
use crate::value::duration::{Interval, IntervalOrNever};
use crate::value::secret::{SecretUrl, read_token};
use crate::{HookConfig, PriorityConfig, SecretText, WatchMode};

const DAY: Duration = Duration::from_secs(86_400);

/// The settings of one mailbox.
#[derive(Debug, Clone, PartialEq)]
pub struct MailboxConfig {
    pub address: Address,
    pub aliases: Vec<Address>,
    /// The folder that holds the four folders.
    pub path: PathBuf,
    /// The file with the route table.
    pub routes: Option<PathBuf>,
    /// The name of a route table that the monitor keeps, instead of `routes`.
    pub central_routes: Option<Name>,
    /// Where letters go whose address no mailbox has.
    pub gateway: Option<Address>,
    /// Whether receipts are put into IN.
    pub receipts: bool,
    /// How long a letter may take to be delivered.
    pub deadline: Duration,
    /// The largest letter that is sent or received, in bytes.
    pub max_size: u64,
    /// How long BAK keeps a day's letters. `None` is for ever.
    pub keep_for: Option<Duration>,
    pub watch: WatchMode,
    pub settle: Option<Duration>,
    /// The format into which cargo messages are converted. `None` leaves them as they are.
    pub receive_as: Option<CargoFormat>,
    pub converter: Option<ConverterConfig>,
    /// The token for this mailbox's HTTP API. Without one, the API is closed.
    pub token: Option<SecretText>,
    pub weights: Arc<PriorityConfig>,
}

/// A user's program or service that a letter passes through on its way into IN.
#[derive(Debug, Clone, PartialEq)]
pub enum ConverterConfig {
    Program(HookConfig),
    Service { url: SecretText, timeout: Duration },
}

impl MailboxConfig {
    pub const FOLDER_NAMES: [&str; 4] = ["OUT", "BAK", "IN", "ERR"];

    /// A longer deadline would be unsafe, since no recipient remembers a letter for much longer.
    pub const MAX_DEADLINE: Duration = Duration::from_secs(366 * 86_400);

    /// Returns the mailbox's address, and then its aliases.
    pub fn addresses(&self) -> Vec<Address> {
        [&self.address]
            .into_iter()
            .chain(&self.aliases)
            .cloned()
            .collect()
    }

    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        let address: Option<Address> = section.require(
            "address",
            cause!(
                "config-give-address",
                "give it 20 characters, as in address = \"P-CTUXH-ILINK0000000\""
            ),
        );
        if address.as_ref().is_some_and(Address::is_alias) {
            section.reject(
                "address",
                cause!(
                    "config-alias-as-address",
                    "write 20 letters, digits and hyphens, and put this one under `aliases`"
                ),
            );
        }
        let aliases: Vec<Address> = section.get("aliases").unwrap_or_default();
        if !aliases.iter().all(Address::is_alias) {
            section.reject(
                "aliases",
                cause!(
                    "config-alias",
                    "an alias is a Type B address of 7 characters or an AFTN address of 8 letters"
                ),
            );
        }
        let path = section.require(
            "path",
            cause!(
                "config-give-mailbox-path",
                "give the folder for OUT, BAK, IN and ERR, as in path = \"mail\""
            ),
        );
        let deadline = section
            .get("deadline")
            .map_or(7 * DAY, |Interval(deadline)| deadline);
        if deadline > Self::MAX_DEADLINE {
            section.reject("deadline", cause!("config-deadline", "the most is '366d'"));
        }
        let token = read_token(section, "token");
        let routes = section.get("routes");
        let gateway = section.get("gateway");
        let central_routes = section.get("central_routes");
        if section.has("routes") && section.has("central_routes") {
            section.reject(
                "central_routes",
                cause!(
                    "config-two-route-tables",
                    "a mailbox has one route table; remove this or `routes`"
                ),
            );
        }
        let receipts = section.get("receipts").unwrap_or(true);
        let max_size = section
            .get("max_size")
            .map_or(2 << 30, |BoundedSize::<1, { 1 << 40 }>(size)| size);
        let keep_for = section
            .get("keep_for")
            .map_or(Some(30 * DAY), |IntervalOrNever(age)| age);
        let watch = section.get("watch").unwrap_or(WatchMode::Auto);
        let settle = section.get("settle");
        let receive_as = section.get("receive_as").flatten();
        let converter = ConverterConfig::read(section);
        Some(Self {
            address: address?,
            aliases,
            path: path?,
            routes,
            central_routes,
            gateway,
            receipts,
            deadline,
            max_size,
            keep_for,
            watch,
            settle,
            receive_as,
            converter,
            token,
            weights: Arc::default(),
        })
    }
}

impl ConverterConfig {
    fn read(section: &mut TomlSection) -> Option<Self> {
        let timeout = section
            .get("convert_timeout")
            .map_or(Duration::from_secs(30), |Interval(limit)| limit);
        section.needs("convert_timeout", "convert_with");
        if section.is_text("convert_with") {
            return section
                .get("convert_with")
                .map(|SecretUrl(url)| Self::Service { url, timeout });
        }
        let program = HookConfig::read_program(section, "convert_with", timeout)?;
        if program
            .raw_arguments()
            .iter()
            .any(|word| word == HookConfig::PATH_PLACEHOLDER)
        {
            section.reject(
                "convert_with",
                cause!(
                    "config-converter-placeholder",
                    "there is no {placeholder}; the letter comes on standard input",
                    placeholder = "{path}"
                ),
            );
        }
        Some(Self::Program(program))
    }
}

/// Rejects an address or a token that two mailboxes have in common.
pub(crate) fn check_distinct_mailboxes(mailboxes: &[(MailboxConfig, TomlSection)]) {
    let mut addresses = HashSet::new();
    let mut tokens = HashSet::new();
    for (mailbox, section) in mailboxes {
        for address in mailbox.addresses() {
            let is_new = addresses.insert(address.clone());
            if !is_new {
                let key = if address.is_alias() {
                    "aliases"
                } else {
                    "address"
                };
                let why = cause!(
                    "config-address-twice",
                    "{address} is named twice; give each mailbox its own",
                    address
                );
                section.reject(key, why);
            }
        }
        if let Some(token) = &mailbox.token
            && !tokens.insert(token.reveal())
        {
            let why = cause!(
                "config-token-twice",
                "an earlier mailbox has the same; give each its own"
            );
            section.reject("token", why);
        }
    }
}

choices!(Option<CargoFormat>: "original" => None, "cargo-imp" => Some(CargoFormat::Imp), "cargo-xml" => Some(CargoFormat::Xml));
