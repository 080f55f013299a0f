//! Asks RabbitMQ whether a login may do something, without doing it.
//!
//! AMQP has no request for that. But RabbitMQ checks permissions before it looks at a request's
//! arguments. So each request here has an argument that makes it fail or do nothing, and only the
//! answer ACCESS_REFUSED shows a missing permission.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use lapin::options::{ConfirmSelectOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, ErrorKind, ExchangeKind};
use towpath_runtime::time::timeout;
use towpath_wire::Queue;

use super::amqp::{self, AmqpQueueType, short_string};
use super::connection::BrokerConnection;
use super::options::RabbitOptions;
use super::quorum_rebuild;
use super::reconnect::connect_to_any;
use crate::BusError;

const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_CHECKS: usize = 16;
/// The value of each invalid argument. It shows the broker's admin where the errors in the log come
/// from.
const CHECK_LABEL: &str = "towpath check";

/// Something that a node needs permission to do on its broker.
pub enum BrokerOperation {
    /// Creates, binds and reads one of Towpath's queues.
    Consume(Queue),
    /// Binds a queue to another system's exchange, and reads it. The queue is created only if it is
    /// missing.
    ConsumeExternal {
        queue: String,
        exchange: String,
        topics: Vec<String>,
    },
    /// Publishes under a routing key. The exchange is created if it is missing.
    Publish { exchange: String, key: String },
}

/// Checks each list of operations, and returns for each list the first refusal, if any. The outer
/// error means that no broker could be reached.
pub async fn check_permissions(
    options: &RabbitOptions,
    lists: &[Vec<BrokerOperation>],
) -> Result<Vec<Result<(), BusError>>, BusError> {
    let (_, connection) = connect_to_any(options).await?;
    let checker = PermissionCheck {
        connection,
        quorum: options.quorum,
    };
    Ok(stream::iter(lists)
        .map(|list| checker.check_all(list))
        .buffered(MAX_CONCURRENT_CHECKS)
        .collect()
        .await)
}

struct PermissionCheck {
    connection: BrokerConnection,
    quorum: bool,
}

impl PermissionCheck {
    async fn check_all(&self, operations: &[BrokerOperation]) -> Result<(), BusError> {
        for operation in operations {
            let outcome = timeout(OPERATION_TIMEOUT, self.check(operation)).await;
            outcome.map_err(|_| {
                BusError("the broker did not answer within 30 s; see its alarms".into())
            })??;
        }
        Ok(())
    }

    async fn check(&self, operation: &BrokerOperation) -> Result<(), BusError> {
        match operation {
            BrokerOperation::Consume(queue) => self.check_own_queue(queue).await,
            BrokerOperation::ConsumeExternal {
                queue,
                exchange,
                topics,
            } => self.check_external_queue(queue, exchange, topics).await,
            BrokerOperation::Publish { exchange, key } => self.check_exchange(exchange, key).await,
        }
    }

    async fn check_own_queue(&self, queue: &Queue) -> Result<(), BusError> {
        self.check_configure_queue(&queue.name).await?;
        let exists = self.check_read(&queue.name).await?;
        if self.quorum {
            let holding = quorum_rebuild::holding_name(&self.connection, queue);
            self.check_configure_queue(&holding).await?;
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

    async fn check_external_queue(
        &self,
        queue: &str,
        exchange: &str,
        topics: &[String],
    ) -> Result<(), BusError> {
        let exists = self.check_read(queue).await?;
        if !exists {
            self.check_configure_queue(queue).await?;
        }
        for topic in topics {
            self.check_bind(queue, exchange, topic).await?;
        }
        Ok(())
    }

    async fn check_exchange(&self, exchange: &str, key: &str) -> Result<(), BusError> {
        let exists = self.check_publish(exchange, key).await?;
        if exists {
            return Ok(());
        }
        let may_create = self.check_configure_exchange(exchange).await;
        may_create
            .map_err(|why| BusError(format!("there is no exchange {exchange}, and {why}").into()))
    }

    /// Fails if the existing queue has other settings, as after a change of `queue_type`.
    async fn check_redeclare(&self, queue: &Queue) -> Result<(), BusError> {
        if self.quorum {
            return quorum_rebuild::has_delivery_limit(&self.connection, queue)
                .await
                .map(drop);
        }
        let channel = self.connection.channel().await?;
        amqp::declare(&channel, queue, AmqpQueueType::Classic).await?;
        amqp::close(&channel).await
    }

    /// Declares the exchange with a number as its alternate exchange, which is never valid.
    async fn check_configure_exchange(&self, exchange: &str) -> Result<(), BusError> {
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

    /// Declares the queue with text as its maximum length, which is never valid.
    async fn check_configure_queue(&self, queue: &str) -> Result<(), BusError> {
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

    /// Removes a binding whose arguments no real binding has. Unbinding needs the same permissions
    /// as binding.
    async fn check_bind(&self, queue: &str, exchange: &str, pattern: &str) -> Result<(), BusError> {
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

    /// Starts a reader with text as its priority, which is never valid. Returns whether the queue
    /// exists. Some versions of RabbitMQ would not tell this login that through a passive
    /// declaration.
    async fn check_read(&self, queue: &str) -> Result<bool, BusError> {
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

    /// Publishes in another user's name, which every version of RabbitMQ refuses after it has
    /// checked the routing key. Returns whether the exchange exists. A login with the tag
    /// `impersonator` does send the message, which is empty and expires at once.
    async fn check_publish(&self, exchange: &str, key: &str) -> Result<bool, BusError> {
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

/// Succeeds if the request succeeded, or failed only for its invalid argument or a missing target.
/// Closes the channel, unless the broker has done so because of the failure.
async fn require_permitted<T>(channel: Channel, outcome: lapin::Result<T>) -> Result<(), BusError> {
    let Err(error) = outcome else {
        return amqp::close(&channel).await;
    };
    let ErrorKind::ProtocolError(refusal) = error.kind() else {
        return Err(error.into());
    };
    match refusal.kind() {
        AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED | AMQPSoftError::NOTFOUND) => Ok(()),
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => Err(BusError(
            format!(
                "the broker says: {}; ask its admin for that permission",
                refusal.get_message()
            )
            .into(),
        )),
        _ => Err(error.into()),
    }
}
