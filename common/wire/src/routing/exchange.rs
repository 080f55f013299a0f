#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Exchange {
    Data,
    Mail,
    Status,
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
