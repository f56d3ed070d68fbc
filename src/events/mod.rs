//! Batches from SQS and DynamoDB Streams. [`Operation::consume`](crate::Operation::consume) takes both.

mod batch;
mod queue;
mod stream;

pub use batch::{Batch, Delivery, Failures, Records};
pub use queue::Message;
pub use stream::Change;

/// Any other event, such as one from EventBridge, with its invocation's id and deadline.
pub type Event = lambda_http::LambdaEvent<serde_json::Value>;
