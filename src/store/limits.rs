//! DynamoDB's limits on a transaction, checked before it is sent.

use aws_sdk_dynamodb::types::{AttributeValue, TransactWriteItem};

use super::Item;
use crate::error::BoxError;

const MAX_ACTIONS: usize = 100;
const MAX_ITEM_BYTES: usize = 400 * 1024;
const MAX_TRANSACTION_BYTES: usize = 4 * 1024 * 1024;

/// `actions` are a guard, then the work's `writes`, then any more of idempost's own.
pub(crate) fn check(actions: &[TransactWriteItem], writes: usize) -> Result<(), BoxError> {
    if actions.len() > MAX_ACTIONS {
        let room = MAX_ACTIONS.saturating_sub(actions.len() - writes);
        return Err(format!(
            "the commit has {writes} writes; DynamoDB's limit leaves room for {room} beside the record and steps"
        ).into());
    }
    let mut total = 0;
    for (index, action) in actions.iter().enumerate() {
        // Only DynamoDB knows how large the item behind any other action is.
        let size = action.put().map_or(0, |put| item_size(put.item()));
        total += if (1..=writes).contains(&index) {
            within(size, MAX_ITEM_BYTES, format_args!("the item of write {}", index - 1))?
        } else {
            within(size, MAX_ITEM_BYTES, format_args!("the record of the answer"))?
        };
    }
    within(total, MAX_TRANSACTION_BYTES, format_args!("the transaction")).map(drop)
}

fn within(size: usize, limit: usize, what: std::fmt::Arguments) -> Result<usize, BoxError> {
    if size > limit {
        let limit = limit / 1024;
        return Err(format!("{what} takes {size} bytes; DynamoDB's limit is {limit} KB").into());
    }
    Ok(size)
}

/// An item's size by the rules in DynamoDB's developer guide.
fn item_size(item: &Item) -> usize {
    item.iter().map(|(name, value)| name.len() + value_size(value)).sum()
}

fn value_size(value: &AttributeValue) -> usize {
    match value {
        AttributeValue::S(text) => text.len(),
        AttributeValue::B(bytes) => bytes.as_ref().len(),
        AttributeValue::N(number) => number_size(number),
        AttributeValue::Ss(set) => set.iter().map(String::len).sum(),
        AttributeValue::Bs(set) => set.iter().map(|bytes| bytes.as_ref().len()).sum(),
        AttributeValue::Ns(set) => set.iter().map(|number| number_size(number)).sum(),
        AttributeValue::L(list) => 3 + list.len() + list.iter().map(value_size).sum::<usize>(),
        AttributeValue::M(map) => 3 + map.len() + item_size(map),
        _ => 1,
    }
}

fn number_size(number: &str) -> usize {
    let significant = number.trim_matches(['-', '0', '.']);
    1 + significant.bytes().filter(u8::is_ascii_digit).count().div_ceil(2)
}
