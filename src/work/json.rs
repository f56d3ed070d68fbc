//! Values that are stored as JSON now, and read back later.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The value's JSON, if it is at most `limit` bytes and reads back as the same value. The error
/// ends a sentence about the value, and never quotes it.
pub(crate) fn to_stored<T: Serialize + DeserializeOwned>(
    value: &T,
    limit: usize,
) -> Result<String, String> {
    let json = serde_json::to_string(value).map_err(|_| "cannot be serialized as JSON")?;
    if json.len() > limit {
        return Err(format!("takes {} bytes; the limit is {} KB", json.len(), limit / 1024));
    }
    let read_back: T = serde_json::from_str(&json)
        .map_err(|_| format!("does not read back as a `{}`", std::any::type_name::<T>()))?;
    // An untagged enum, say, can come back as an earlier variant with fewer fields.
    match serde_json::to_string(&read_back) {
        Ok(again) if again == json || has_same_content(&again, &json) => Ok(json),
        _ => Err("changes when it is read back from its JSON".into()),
    }
}

/// A `HashMap` or a `HashSet` comes back in another order.
fn has_same_content(one: &str, other: &str) -> bool {
    let sorted = |json| serde_json::from_str(json).ok().map(sort);
    sorted(one).is_some_and(|one| Some(one) == sorted(other))
}

fn sort(value: Value) -> Value {
    match value {
        Value::Array(elements) => {
            let mut elements: Vec<Value> = elements.into_iter().map(sort).collect();
            elements.sort_by_cached_key(Value::to_string);
            elements.into()
        }
        Value::Object(mut members) => {
            members.sort_keys();
            members.into_iter().map(|(name, value)| (name, sort(value))).collect()
        }
        other => other,
    }
}
