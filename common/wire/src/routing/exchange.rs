//! The broker's exchanges.

/// One of the four topic exchanges through which all messages pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Notices of files and rows.
    Data,
    /// Letters and delivery probes.
    Mail,
    /// Heads, receipts, and all that nodes report to a monitor.
    Status,
    /// Requests, responses, directories, and offers to groups.
    Control,
}

impl Exchange {
    pub const ALL: [Self; 4] = [Self::Data, Self::Mail, Self::Status, Self::Control];

    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "towpath.data",
            Self::Mail => "towpath.mail",
            Self::Status => "towpath.status",
            Self::Control => "towpath.control",
        }
    }
}
