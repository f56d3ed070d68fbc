//! DynamoDB's limits on a transaction, checked before it is sent.

use aws_sdk_dynamodb::types::{AttributeValue, TransactWriteItem};

use crate::{BoxError, Item};

/// The record is the hundredth.
const MAX_WRITES: usize = 99;
const MAX_ITEM_BYTES: usize = 400 * 1024;
const MAX_TRANSACTION_BYTES: usize = 4 * 1024 * 1024;

pub(crate) fn check(record: &Item, writes: &[TransactWriteItem]) -> Result<(), BoxError> {
    if writes.len() > MAX_WRITES {
        return Err(format!(
            "the commit has {} writes; DynamoDB's limit leaves room for {MAX_WRITES} beside the record",
            writes.len()
        ).into());
    }
    let mut total = 0;
    for (index, write) in writes.iter().enumerate() {
        // Only DynamoDB knows how large the item behind any other action is.
        let size = write.put().map_or(0, |put| item_size(put.item()));
        total += within(size, MAX_ITEM_BYTES, format_args!("the item of write {index}"))?;
    }
    total += within(item_size(record), MAX_ITEM_BYTES, format_args!("the record of the response"))?;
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
