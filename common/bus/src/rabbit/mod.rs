//! The bus on RabbitMQ, through the AMQP client `lapin`.
//!
//! Start with `bus`, which implements the trait. The other modules serve it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `options`, `certificate` | How to reach a broker and log in |
//! | `connection`, `reconnect` | Opening the connections to a broker, and replacing lost ones |
//! | `call_deadlines` | Failing the calls that a connected broker does not answer |
//! | `consume`, `reader_pool` | Reading queues, over as many connections as that takes |
//! | `amqp`, `errors` | Translating frames, queues and errors to and from AMQP |
//! | `quorum_repair` | Replacing a new quorum queue that a crash of the broker has broken |
//! | `quorum_rebuild` | Removing the delivery limit from an existing quorum queue |
//! | `external` | Using another system's broker, such as Sarracenia's |
//! | `permission_check` | Testing a login's permissions, for `towpath check` |

mod amqp;
mod bus;
mod call_deadlines;
mod certificate;
mod connection;
mod consume;
mod errors;
mod external;
mod options;
mod permission_check;
mod quorum_rebuild;
mod quorum_repair;
mod reader_pool;
mod reconnect;

pub use bus::RabbitBus;
pub use certificate::ClientCertificate;
pub use external::ExternalBroker;
pub use options::RabbitOptions;
pub use permission_check::{BrokerOperation, check_permissions};
