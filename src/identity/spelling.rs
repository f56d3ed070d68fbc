//! JSON text, respelled in the canonical form (docs/format.md).

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// As deep as serde_json parses.
const MAX_DEPTH: usize = 128;

fn string(text: &str) -> String {
    serde_json::to_string(text).expect("any string is JSON")
}

fn array(elements: &[String]) -> String {
    format!("[{}]", elements.join(","))
}

/// Takes names and values that are already canonical.
fn object(mut members: Vec<(String, String)>) -> String {
    members.sort();
    let mut text = String::with_capacity(
        members.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() + 2,
    );
    text.push('{');
    for (index, (name, value)) in members.iter().enumerate() {
        text.extend([if index == 0 { "" } else { "," }, name, ":", value]);
    }
    text + "}"
}

/// Significant digits and a power of ten, which is exact at any size: `1.50` is `15e-1`.
pub(super) fn number(json: &str) -> Option<String> {
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    let zeros = digits.len() - significant.len();
    let sign = if json.starts_with('-') { "-" } else { "" };
    Some(match i64::from(exponent.parse::<i32>().ok()?) + zeros as i64 - fraction.len() as i64 {
        _ if significant.is_empty() => "0".into(),
        0 => [sign, significant].concat(),
        exponent => format!("{sign}{significant}e{exponent}"),
    })
}

/// JSON as a client spelled it. `None` if it is too deep, or has a lone surrogate or an absurd exponent.
pub(super) fn respell(json: &str, depth: usize) -> Option<String> {
    let inner = |value: &RawValue| respell(value.get(), depth + 1);
    match json.bytes().next()? {
        b'{' | b'[' if depth == MAX_DEPTH => None,
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let members = members.iter().map(|(name, value)| Some((string(name), inner(value)?)));
            Some(object(members.collect::<Option<_>>()?))
        }
        b'[' => {
            let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            Some(array(&elements.into_iter().map(inner).collect::<Option<Vec<_>>>()?))
        }
        b'"' => Some(string(&serde_json::from_str::<String>(json).ok()?)),
        b'-' | b'0'..=b'9' => number(json),
        _ => Some(json.into()),
    }
}
