use crate::reader::choices;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Nothing is deleted, and nothing that was taken away is put back.
    Collect,
    Mirror,
}

choices!(Mode: "collect" => Self::Collect, "mirror" => Self::Mirror);
