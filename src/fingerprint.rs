//! Owned fields → hash. The canonical form is stored data: changing it turns retries into 409s.
//!
//! It is made from serde_json's text and not from its `Value`, whose map order and number
//! precision depend on features that any crate in a user's build can turn on.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::BoxError;

/// What serde_json parses at most, so no parsed request is refused here.
const MAX_DEPTH: usize = 128;

pub(crate) fn fingerprint(fields: &impl Serialize) -> Result<[u8; 32], BoxError> {
    let json = serde_json::to_string(fields)?;
    let mut canonical = Vec::with_capacity(json.len());
    write_value(&json, 0, &mut canonical)?;
    Ok(Sha256::digest(canonical).into())
}

fn write_value(json: &str, depth: usize, out: &mut Vec<u8>) -> Result<(), BoxError> {
    // One more than the limit leaves room for a tuple of path parameters and body.
    if depth > MAX_DEPTH + 1 {
        return Err(format!("owned fields are nested more than {MAX_DEPTH} deep").into());
    }
    match json.as_bytes().first() {
        Some(b'{') => {
            let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
            // So that a deploy can add an optional field without changing earlier hashes.
            members.retain(|_, value| value.get() != "null");
            out.push(b'{');
            for (index, (name, value)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *out, name)?;
                out.push(b':');
                write_value(value.get(), depth + 1, out)?;
            }
            out.push(b'}');
        }
        Some(b'[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(json)?;
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_value(element.get(), depth + 1, out)?;
            }
            out.push(b']');
        }
        // A `RawValue` field keeps the client's own escapes.
        Some(b'"') if json.contains('\\') => {
            serde_json::to_writer(out, &serde_json::from_str::<String>(json)?)?;
        }
        Some(b'-' | b'0'..=b'9') => write_number(json, out)?,
        _ => out.extend(json.as_bytes()),
    }
    Ok(())
}

/// Writes significant digits and a power of ten, which is exact at any size: `1.50` is `15e-1`.
fn write_number(json: &str, out: &mut Vec<u8>) -> Result<(), BoxError> {
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        out.push(b'0');
        return Ok(());
    }
    let zeros = digits.len() - significant.len();
    let exponent = i128::from(exponent.parse::<i64>()?) + zeros as i128 - fraction.len() as i128;
    out.extend(json.starts_with('-').then_some(b'-'));
    out.extend(significant.as_bytes());
    if exponent != 0 {
        out.push(b'e');
        serde_json::to_writer(out, &exponent)?;
    }
    Ok(())
}
