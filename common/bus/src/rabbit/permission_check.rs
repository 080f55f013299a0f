//! Asks RabbitMQ whether a login may do something, without doing it.
//!
//! AMQP has no question for that. But RabbitMQ checks permissions before it looks at a request's arguments. So each
//! request here has an argument that makes it fail or do nothing, and only ACCESS_REFUSED tells of a missing permission.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use lapin::{
    BasicProperties, Channel, ErrorKind, ExchangeKind,
    options::{ConfirmSelectOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable},
};
use towpath_wire::Queue;

use super::{
    RabbitOptions,
    amqp::{self, AmqpQueueType, short_string},
    connection::{self, BrokerConnection},
    quorum_rebuild,
};
use crate::Error;

const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_CHECKS: usize = 16;

/// Something that a node does on its broker.
pub enum Operation {
    /// Makes, binds and reads one of Towpath's queues.
    Consume(Queue),
    /// The same on another system's exchange, where a queue that is there is taken as it is.
    ConsumeAsGuest {
        queue: String,
        exchange: String,
        topics: Vec<String>,
    },
    Publish {
        exchange: String,
        key: String,
    },
}

/// For each list of operations, why the broker would refuse the first that it would refuse.
pub async fn try_operations(
    options: &RabbitOptions,
    lists: &[Vec<Operation>],
) -> Result<Vec<Result<(), Error>>, Error> {
    let (_, link) = connection::connect_to_any(options).await?;
    let trial = PermissionCheck {
        connection: link,
        quorum: options.quorum,
    };
    Ok(stream::iter(lists)
        .map(|list| trial.check_all(list))
        .buffered(MAX_CONCURRENT_CHECKS)
        .collect()
        .await)
}

struct PermissionCheck {
    connection: BrokerConnection,
    quorum: bool,
}

impl PermissionCheck {
    async fn check_all(&self, operations: &[Operation]) -> Result<(), Error> {
        for operation in operations {
            let outcome = tokio::time::timeout(OPERATION_TIMEOUT, self.check(operation)).await;
            outcome.map_err(|_| {
                Error("the broker did not answer within 30 s; see its alarms".into())
            })??;
        }
        Ok(())
    }

    async fn check(&self, operation: &Operation) -> Result<(), Error> {
        match operation {
            Operation::Consume(queue) => {
                self.check_configure_queue(&queue.name).await?;
                let exists = self.check_read(&queue.name).await?;
                if self.quorum {
                    self.check_configure_queue(&quorum_rebuild::holding_name(
                        &self.connection,
                        queue,
                    ))
                    .await?;
                }
                if exists {
                    self.check_redeclare(queue).await?;
                }
                for binding in &queue.bindings {
                    self.check_bind(&queue.name, binding.exchange.name(), &binding.pattern)
                        .await?;
                }
                Ok(())
            }
            Operation::ConsumeAsGuest {
                queue,
                exchange,
                topics,
            } => {
                if !self.check_read(queue).await? {
                    self.check_configure_queue(queue).await?;
                }
                for topic in topics {
                    self.check_bind(queue, exchange, topic).await?;
                }
                Ok(())
            }
            Operation::Publish { exchange, key } => {
                if !self.check_publish(exchange, key).await? {
                    let made = self.check_configure_exchange(exchange).await;
                    made.map_err(|why| {
                        Error(format!("there is no exchange {exchange}, and {why}").into())
                    })?;
                }
                Ok(())
            }
        }
    }

    /// Fails if the queue that is there has other settings, as after a change of `queue_type`.
    async fn check_redeclare(&self, queue: &Queue) -> Result<(), Error> {
        if self.quorum {
            return quorum_rebuild::has_delivery_limit(&self.connection, queue)
                .await
                .map(drop);
        }
        let channel = self.connection.channel().await?;
        amqp::declare(&channel, queue, AmqpQueueType::Classic).await?;
        require_permitted(channel, Ok(())).await
    }

    /// No exchange can have a number as its alternate exchange.
    async fn check_configure_exchange(&self, exchange: &str) -> Result<(), Error> {
        let channel = self.connection.channel().await?;
        let options = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let mut arguments = FieldTable::default();
        arguments.insert("alternate-exchange".into(), AMQPValue::LongInt(0));
        let outcome = channel
            .exchange_declare(
                short_string(exchange)?,
                ExchangeKind::Topic,
                options,
                arguments,
            )
            .await;
        require_permitted(channel, outcome).await
    }

    /// No queue can have a length that is text.
    async fn check_configure_queue(&self, queue: &str) -> Result<(), Error> {
        let channel = self.connection.channel().await?;
        let options = QueueDeclareOptions::durable();
        let outcome = channel
            .queue_declare(
                short_string(queue)?,
                options,
                labelled_argument("x-max-length"),
            )
            .await;
        require_permitted(channel, outcome).await
    }

    /// Unbinding takes the same permissions as binding, and no binding has these arguments.
    async fn check_bind(&self, queue: &str, exchange: &str, pattern: &str) -> Result<(), Error> {
        let channel = self.connection.channel().await?;
        let outcome = channel
            .queue_unbind(
                short_string(queue)?,
                short_string(exchange)?,
                short_string(pattern)?,
                labelled_argument("trial"),
            )
            .await;
        require_permitted(channel, outcome).await
    }

    /// No reader can have a priority that is text. Returns whether the queue exists, which some versions of RabbitMQ
    /// would not tell this login by a passive declaration.
    async fn check_read(&self, queue: &str) -> Result<bool, Error> {
        let channel = self.connection.channel().await?;
        let outcome = channel
            .basic_consume(
                short_string(queue)?,
                "".into(),
                Default::default(),
                labelled_argument("x-priority"),
            )
            .await;
        let exists = !is_not_found(&outcome);
        require_permitted(channel, outcome).await.map(|()| exists)
    }

    /// No message can be in another user's name. Every version of RabbitMQ checks that after the routing key. A login
    /// with the tag `impersonator` does send this empty message, which expires at once. Returns whether the exchange exists.
    async fn check_publish(&self, exchange: &str, key: &str) -> Result<bool, Error> {
        let channel = self.connection.channel().await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        let properties = BasicProperties::default()
            .with_user_id(CHECK_LABEL.into())
            .with_expiration("0".into());
        let confirm = channel
            .basic_publish(
                short_string(exchange)?,
                short_string(key)?,
                Default::default(),
                &[],
                properties,
            )
            .await?;
        let outcome = confirm.await;
        let exists = !is_not_found(&outcome);
        require_permitted(channel, outcome).await.map(|()| exists)
    }
}

/// It shows the broker's admin where the errors in the broker's log come from.
const CHECK_LABEL: &str = "towpath check";

fn labelled_argument(argument: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert(argument.into(), AMQPValue::LongString(CHECK_LABEL.into()));
    arguments
}

fn is_not_found<T>(outcome: &lapin::Result<T>) -> bool {
    outcome
        .as_ref()
        .is_err_and(|error| amqp::has_code(error, AMQPSoftError::NOTFOUND))
}

/// The broker has closed the channel unless the request succeeded.
async fn require_permitted<T>(channel: Channel, outcome: lapin::Result<T>) -> Result<(), Error> {
    let Err(error) = outcome else {
        return Ok(channel.close(200, "done".into()).await?);
    };
    let ErrorKind::ProtocolError(refusal) = error.kind() else {
        return Err(error.into());
    };
    match refusal.kind() {
        AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED | AMQPSoftError::NOTFOUND) => Ok(()),
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => Err(Error(
            format!(
                "the broker says: {}; ask its admin for that permission",
                refusal.get_message()
            )
            .into(),
        )),
        _ => Err(error.into()),
    }
}
