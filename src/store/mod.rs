//! The stored format, the only calls to DynamoDB, and what their failures mean.

pub(crate) mod attributes;
pub(crate) mod dynamo;
pub(crate) mod failure;
pub(crate) mod limits;
pub(crate) mod record;
pub(crate) mod records;
pub(crate) mod wrapped;

/// A DynamoDB item, or the key of one.
pub type Item = std::collections::HashMap<String, aws_sdk_dynamodb::types::AttributeValue>;

/// From the system on every call, so that processes cloned from one snapshot never share any.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has random numbers");
    bytes
}
