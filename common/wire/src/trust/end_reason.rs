//! The reasons for which the monitor itself ends a request for a share.

use crate::{Cause, cause};

/// Why the monitor has ended a request. A request stores only the English text of its reason, since
/// a person may have written that.
#[derive(Clone, Copy)]
pub enum EndReason<'a> {
    RightLost,
    Unsubscribed,
    AfterBackup,
    NodeRemoved(&'a str),
    NodeMoved(&'a str),
}

impl EndReason<'_> {
    pub fn cause(self) -> Cause {
        match self {
            Self::RightLost => cause!(
                "request-right-lost",
                "the node no longer has the right to this share"
            ),
            Self::Unsubscribed => cause!("request-unsubscribed", "its node no longer subscribes"),
            Self::AfterBackup => {
                cause!(
                    "request-ended-after-backup",
                    "it ended after the monitor's backup was made"
                )
            }
            Self::NodeRemoved(node) => cause!("request-node-removed", "{node} was removed", node),
            Self::NodeMoved(node) => {
                cause!(
                    "request-node-moved",
                    "{node} has passed to another organisation",
                    node
                )
            }
        }
    }

    /// Gives a stored reason its code back, by recognising the text. A reason that a person wrote
    /// gets no code.
    pub fn restore(stored: &str) -> Cause {
        let node = stored.split(' ').next().unwrap_or_default();
        let all = [
            EndReason::RightLost,
            EndReason::Unsubscribed,
            EndReason::AfterBackup,
            EndReason::NodeRemoved(node),
            EndReason::NodeMoved(node),
        ];
        all.into_iter()
            .map(EndReason::cause)
            .find(|cause| *cause == stored)
            .unwrap_or_else(|| stored.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_monitors_own_reasons_get_a_code() {
        for reason in [EndReason::RightLost, EndReason::NodeMoved("harbour")] {
            assert_eq!(EndReason::restore(&reason.cause()), reason.cause());
        }
        for written in ["harbour was removed by mistake", ""] {
            assert_eq!(EndReason::restore(written), Cause::from(written));
        }
    }
}
