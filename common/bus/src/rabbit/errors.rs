//! Explains the errors of the AMQP client in plain words, each with a remedy where one is known.

use lapin::ErrorKind;
use lapin::protocol::{AMQPError, AMQPErrorKind, AMQPHardError, AMQPSoftError};
use towpath_wire::{Cause, cause};

use crate::BusError;

impl From<lapin::Error> for BusError {
    fn from(error: lapin::Error) -> Self {
        Self(match error.kind() {
            ErrorKind::ProtocolError(refusal) => explain_protocol_error(refusal),
            ErrorKind::IOError(io_error) if io_error.to_string().contains("certificate") => {
                cause!(
                    "broker-certificate-untrusted",
                    "the broker's certificate is not accepted ({why}); name its authority in `ca_file`",
                    why = Cause::from(io_error.as_ref())
                )
            }
            ErrorKind::IOError(io_error) => {
                cause!(
                    "broker-unreachable",
                    "cannot reach the broker: {why}; check its address, and that it is running",
                    why = Cause::from(io_error.as_ref())
                )
            }
            ErrorKind::ParsingError(_) | ErrorKind::InvalidProtocolVersion(_) => {
                cause!(
                    "broker-not-amqp",
                    "what answers there is not plain AMQP; check the port, and amqp:// against amqps://"
                )
            }
            _ => {
                cause!(
                    "broker-connection-failed",
                    "the connection to the broker failed: {why}",
                    why = error
                )
            }
        })
    }
}

/// Explains a request that the broker has refused. Most causes quote the broker's own message.
fn explain_protocol_error(refusal: &AMQPError) -> Cause {
    let said = refusal.get_message().as_str();
    match refusal.kind() {
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) if said.contains("Login") => {
            cause!(
                "broker-login-refused",
                "the broker refused the login (ACCESS_REFUSED); check the user name and password"
            )
        }
        AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
            cause!(
                "broker-virtual-host",
                "{said}; check the virtual host at the end of the URL, where / is written %2f",
                said
            )
        }
        AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) if said.contains("inequivalent") => {
            cause!(
                "broker-queue-type",
                "{said}; if `queue_type` was changed, delete that queue and Towpath makes it anew",
                said
            )
        }
        AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR) => {
            cause!(
                "broker-internal-error",
                "the broker says: {said}; see its log",
                said
            )
        }
        _ => cause!("broker-says", "the broker says: {said}", said),
    }
}
